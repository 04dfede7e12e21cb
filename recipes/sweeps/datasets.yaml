title: Datasets per cluster
setting: mixture.tasks_per_cluster
values: [1, 2, 4]
