description: Comparing people (generated)
tasks:
  toy_sizes:
    description: Who has more, or fewer
    source: {generator: sizes}
    templates: toy_comparison
    options: "{{ names }}"
    answer: "{{ answer }}"
    rationale: "{{ rationale }}"
    metric: accuracy
  toy_orderings:
    description: The first or last of three, from two comparisons
    source: {generator: orderings}
    templates: toy_comparison
    options: "{{ names }}"
    answer: "{{ answer }}"
    rationale: "{{ rationale }}"
    metric: accuracy
