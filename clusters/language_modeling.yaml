description: Predicting the next word of running text. Never trained on
tasks:
  lambada:
    description: The last word of a passage from a novel, in OpenAI's version of the text
    source: {hub: EleutherAI/lambada_openai, config: default, eval: test}
    templates: last_word
    fields: {context: "{{ text.rpartition(' ')[0] }}"}
    answer: "{{ text.rpartition(' ')[2] }}"
    metric: last_word
    eval_only: true
    verified: true
