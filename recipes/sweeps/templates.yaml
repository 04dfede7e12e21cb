# FLAN's counts. A Task with fewer Templates uses all it has.
title: Templates per dataset
setting: mixture.templates_per_task
values: [1, 2, 4, 7, 10]
