description: Coreference. Whom or what does a pronoun mean?
tasks:
  dpr:
    description: Definite Pronoun Resolution
    source: {hub: community-datasets/definite_pronoun_resolution, config: plain_text, train: train, eval: test}
    templates: pronoun
    fields:
      before: '{{ sentence | regex_replace("\\b" ~ pronoun ~ "\\b.*", "") }}'
      after: "{{ sentence[before | length + pronoun | length:] | trim }}"
      marked: "{{ before }}*{{ pronoun }}*{{ sentence[before | length + pronoun | length:] }}"
      # A capital would give away which candidate opens the sentence, and reads wrongly in the pronoun's place.
      names: '{{ candidates | map("regex_replace", "^The ", "the ") | list }}'
    options: "{{ names }}"
    answer: "{{ names[label] }}"
    metric: accuracy
    verified: true
  winogrande:
    description: Winograd-style sentences with a blank
    source: {hub: allenai/winogrande, config: winogrande_xl, train: train, eval: validation}
    templates: winogrande
    fields:
      before: "{{ sentence.partition('_')[0] }}"
      after: "{{ sentence.partition('_')[2] | trim }}"
    options: "{{ [option1, option2] }}"
    answer: "{{ [option1, option2][answer | int - 1] }}"  # "1" or "2"
    metric: accuracy
    verified: true
  wsc:
    description: SuperGLUE's Winograd schemas, which FLAN trains on in place of WSC273
    source: {hub: aps/super_glue, config: wsc.fixed, train: train, eval: validation}
    templates: wsc
    fields:
      sentence: "{{ text }}"
      noun: "{{ span1_text }}"
      pronoun: "{{ span2_text }}"
      words: "{{ text.split(' ') }}"
      at: "{{ span2_index if pronoun in words[span2_index] else span2_index + 1 }}"  # one row is off by one
      starred: "{{ words[at] | replace(pronoun, '*' ~ pronoun ~ '*', 1) }}"
      marked: "{{ (words[:at] + [starred] + words[at + 1:]) | join(' ') }}"
    labels: {0: "no", 1: "yes"}
    answer: "{{ label }}"
    metric: accuracy
    verified: true
  wsc273:
    description: The original Winograd Schema Challenge
    source: {hub: lighteval/winograd_wsc, config: wsc273, eval: test}
    templates: pronoun
    fields:
      sentence: '{{ text | replace("  ", " ") }}'  # pronoun_loc counts single spaces
      before: "{{ sentence[:pronoun_loc] }}"
      after: "{{ sentence[pronoun_loc + pronoun | length:] | trim }}"
      marked: "{{ before }}*{{ pronoun }}*{{ sentence[pronoun_loc + pronoun | length:] }}"
      names: '{{ options | map("regex_replace", "^The ", "the ") | list }}'
    options: "{{ names }}"
    answer: "{{ names[label] }}"
    metric: accuracy
    eval_only: true
    verified: false
