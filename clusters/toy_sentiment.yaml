description: Positive or negative (generated)
tasks:
  toy_reviews:
    description: One-line reviews
    source: {generator: reviews}
    templates: toy_sentiment
    fields: {noun: review}
    options: [positive, negative]
    answer: "{{ answer }}"
    rationale: "{{ rationale }}"
    metric: accuracy
  toy_moods:
    description: What happened to someone, and how it felt
    source: {generator: moods}
    templates: toy_sentiment
    fields: {noun: story}
    options: [positive, negative]
    answer: "{{ answer }}"
    rationale: "{{ rationale }}"
    metric: accuracy
