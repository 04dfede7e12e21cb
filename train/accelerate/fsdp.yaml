# PyTorch's own sharding of weights, gradients and optimizer state.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_machines: 1
num_processes: 8
main_process_ip: 127.0.0.1
mixed_precision: 'no'  # the recipe's dtype decides
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_cpu_ram_efficient_loading: false
  fsdp_offload_params: false
  fsdp_state_dict_type: FULL_STATE_DICT  # the only kind that saves a model transformers can load
