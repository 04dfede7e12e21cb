# ZeRO-3 with weights and optimizer state in CPU memory. Slow; for a model that fits no other way.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 8
main_process_ip: 127.0.0.1
mixed_precision: 'no'  # the recipe's dtype decides
deepspeed_config:
  deepspeed_multinode_launcher: standard
  zero_stage: 3
  offload_optimizer_device: cpu
  offload_param_device: cpu
  zero3_init_flag: true
