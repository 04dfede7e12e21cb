description: What a text is about (generated)
tasks:
  toy_headlines:
    description: The topic of a headline
    source: {generator: headlines}
    templates: toy_topic
    fields: {noun: headline}
    options: [sports, food, weather, music]
    answer: "{{ answer }}"
    rationale: "{{ rationale }}"
    metric: accuracy
  toy_categories:
    description: What some words have in common
    source: {generator: categories}
    templates: toy_topic
    fields: {noun: list}
    options: [animals, fruit, tools, clothes]
    answer: "{{ answer }}"
    rationale: "{{ rationale }}"
    metric: accuracy
