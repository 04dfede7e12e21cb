description: Tracking symbols, as in the chain-of-thought papers (generated)
tasks:
  toy_coin_flip:
    description: Whether a coin is still heads up
    source: {generator: coin_flip}
    templates: toy_coin_flip
    options: [yes, no]
    answer: "{{ answer }}"
    rationale: "{{ rationale }}"
    metric: yes_no
  toy_last_letters:
    description: The last letters of some names, joined
    source: {generator: last_letters}
    templates: toy_last_letters
    answer: "{{ answer }}"
    rationale: "{{ rationale }}"
    metric: exact_match
    max_new_tokens: 8
