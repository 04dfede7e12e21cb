description: BIG-Bench Hard, 27 subtasks. Never trained on

_source: &source {hub: SaylorTwift/bbh, eval: test}
_lettered: &lettered
  templates: bbh_choice
  fields:
    question: &question '{{ input.split("\nOptions:\n")[0] | trim }}'
    choices: >-
      {{ input.split("\nOptions:\n")[1].splitlines() | map("regex_replace", "^\\([A-Z]\\) *", "") | map("trim") | list }}
  filter: target | length == 3 and "(B)" in input  # leaves out a row with no letter as its target, or one choice
  options: "{{ choices }}"
  answer: "{{ choices['ABCDEFGHIJKLMNOPQRSTUVWXYZ'.index(target[1])] }}"
  metric: accuracy
  eval_only: true
  verified: false
_binary: &binary
  templates: bbh_choice
  fields: {question: *question}
  options: ["Yes", "No"]
  answer: "{{ target }}"
  metric: accuracy
  eval_only: true
  verified: false
_free: &free
  templates: bbh_text
  fields: {question: *question}
  answer: "{{ target }}"
  metric: number
  eval_only: true
  verified: false

tasks:
  # Lettered choices, which are cut out of the input so that they can be shuffled and ranked.
  bbh_date_understanding: {<<: *lettered, source: {<<: *source, config: date_understanding}, verified: true}
  bbh_disambiguation_qa: {<<: *lettered, source: {<<: *source, config: disambiguation_qa}}
  bbh_geometric_shapes: {<<: *lettered, source: {<<: *source, config: geometric_shapes}}
  bbh_hyperbaton: {<<: *lettered, source: {<<: *source, config: hyperbaton}}
  bbh_logical_deduction_three_objects: {<<: *lettered, source: {<<: *source, config: logical_deduction_three_objects}, verified: true}
  bbh_logical_deduction_five_objects: {<<: *lettered, source: {<<: *source, config: logical_deduction_five_objects}}
  bbh_logical_deduction_seven_objects: {<<: *lettered, source: {<<: *source, config: logical_deduction_seven_objects}}
  bbh_movie_recommendation: {<<: *lettered, source: {<<: *source, config: movie_recommendation}}
  bbh_penguins_in_a_table: {<<: *lettered, source: {<<: *source, config: penguins_in_a_table}}
  bbh_reasoning_about_colored_objects: {<<: *lettered, source: {<<: *source, config: reasoning_about_colored_objects}}
  bbh_ruin_names: {<<: *lettered, source: {<<: *source, config: ruin_names}}
  bbh_salient_translation_error_detection: {<<: *lettered, source: {<<: *source, config: salient_translation_error_detection}}
  bbh_snarks: {<<: *lettered, source: {<<: *source, config: snarks}}
  bbh_temporal_sequences: {<<: *lettered, source: {<<: *source, config: temporal_sequences}}
  bbh_tracking_shuffled_objects_three_objects: {<<: *lettered, source: {<<: *source, config: tracking_shuffled_objects_three_objects}}
  bbh_tracking_shuffled_objects_five_objects: {<<: *lettered, source: {<<: *source, config: tracking_shuffled_objects_five_objects}}
  bbh_tracking_shuffled_objects_seven_objects: {<<: *lettered, source: {<<: *source, config: tracking_shuffled_objects_seven_objects}}

  # Two fixed choices.
  bbh_navigate: {<<: *binary, source: {<<: *source, config: navigate}, verified: true}
  bbh_causal_judgement: {<<: *binary, source: {<<: *source, config: causal_judgement}, verified: true}
  bbh_web_of_lies: {<<: *binary, source: {<<: *source, config: web_of_lies}}
  bbh_sports_understanding: {<<: *binary, source: {<<: *source, config: sports_understanding}, options: ["yes", "no"], verified: true}
  bbh_boolean_expressions: {<<: *binary, source: {<<: *source, config: boolean_expressions}, options: ["True", "False"], verified: true}
  bbh_formal_fallacies: {<<: *binary, source: {<<: *source, config: formal_fallacies}, options: [valid, invalid]}

  # Free answers.
  bbh_object_counting: {<<: *free, source: {<<: *source, config: object_counting}, verified: true}
  bbh_multistep_arithmetic_two: {<<: *free, source: {<<: *source, config: multistep_arithmetic_two}, verified: true}
  bbh_word_sorting: {<<: *free, source: {<<: *source, config: word_sorting}, metric: exact_match, max_new_tokens: 128}
  bbh_dyck_languages: {<<: *free, source: {<<: *source, config: dyck_languages}, metric: accuracy}
