# DeepSpeed ZeRO-2: gradients and optimizer state are sharded, weights are whole.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 8
main_process_ip: 127.0.0.1
mixed_precision: 'no'  # the recipe's dtype decides
deepspeed_config:
  deepspeed_multinode_launcher: standard
  zero_stage: 2
  offload_optimizer_device: none
  offload_param_device: none
  zero3_init_flag: false
