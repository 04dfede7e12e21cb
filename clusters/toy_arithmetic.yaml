description: One-step word problems (generated)
tasks:
  toy_add_subtract:
    description: Gaining or losing some things
    source: {generator: add_subtract}
    templates: toy_arithmetic
    answer: "{{ answer }}"
    rationale: "{{ rationale }}"
    metric: number
  toy_groups:
    description: Multiplying or dividing equal groups
    source: {generator: groups}
    templates: toy_arithmetic
    answer: "{{ answer }}"
    rationale: "{{ rationale }}"
    metric: number
