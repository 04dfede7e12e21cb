# A whole model on each GPU. The fastest choice while the model fits.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 8
main_process_ip: 127.0.0.1
mixed_precision: 'no'  # the recipe's dtype decides
