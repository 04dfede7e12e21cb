description: tickets
tasks:
  tickets:
    source: {train: data/tickets/train.jsonl, eval: data/tickets/eval.jsonl}
    templates: tickets
    options: ["billing", "delivery"]
    answer: "{{ category }}"
    metric: accuracy
