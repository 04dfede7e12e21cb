# One process, on the first GPU or else the CPU.
compute_environment: LOCAL_MACHINE
distributed_type: 'NO'
num_machines: 1
num_processes: 1
mixed_precision: 'no'  # the recipe's dtype decides
