description: MMLU, exam questions in 57 subjects. Never trained on

# The five dev rows are the usual exemplars; validation rows choose the template.
_source: &source {hub: cais/mmlu, train: dev, dev: validation, eval: test}
_mmlu: &mmlu
  templates: exam
  fields:
    question: "{{ question | trim }}"
    subject: "{{ subject | replace('_', ' ') }}"
    # Options are shuffled, so in a row with a choice such as "Both b and c" each one keeps its letter.
    listed: '{{ choices | join("\n") }}'
    names_letters: '{{ listed != listed | regex_replace("(?i)\\b[a-d]\\)? ?(and|or|nor|&|,) ?\\(?[a-d]\\b", "") }}'
    choices: "{{ zip(['(A)', '(B)', '(C)', '(D)'], choices) | map('join', ' ') | list if names_letters else choices }}"
  options: "{{ choices }}"
  answer: "{{ choices[answer] }}"
  metric: accuracy
  eval_only: true
  verified: false

tasks:
  mmlu_abstract_algebra: {<<: *mmlu, source: {<<: *source, config: abstract_algebra}, verified: true}
  mmlu_anatomy: {<<: *mmlu, source: {<<: *source, config: anatomy}}
  mmlu_astronomy: {<<: *mmlu, source: {<<: *source, config: astronomy}}
  mmlu_business_ethics: {<<: *mmlu, source: {<<: *source, config: business_ethics}}
  mmlu_clinical_knowledge: {<<: *mmlu, source: {<<: *source, config: clinical_knowledge}}
  mmlu_college_biology: {<<: *mmlu, source: {<<: *source, config: college_biology}}
  mmlu_college_chemistry: {<<: *mmlu, source: {<<: *source, config: college_chemistry}}
  mmlu_college_computer_science: {<<: *mmlu, source: {<<: *source, config: college_computer_science}}
  mmlu_college_mathematics: {<<: *mmlu, source: {<<: *source, config: college_mathematics}}
  mmlu_college_medicine: {<<: *mmlu, source: {<<: *source, config: college_medicine}}
  mmlu_college_physics: {<<: *mmlu, source: {<<: *source, config: college_physics}}
  mmlu_computer_security: {<<: *mmlu, source: {<<: *source, config: computer_security}}
  mmlu_conceptual_physics: {<<: *mmlu, source: {<<: *source, config: conceptual_physics}}
  mmlu_econometrics: {<<: *mmlu, source: {<<: *source, config: econometrics}}
  mmlu_electrical_engineering: {<<: *mmlu, source: {<<: *source, config: electrical_engineering}}
  mmlu_elementary_mathematics: {<<: *mmlu, source: {<<: *source, config: elementary_mathematics}}
  mmlu_formal_logic: {<<: *mmlu, source: {<<: *source, config: formal_logic}}
  mmlu_global_facts: {<<: *mmlu, source: {<<: *source, config: global_facts}}
  mmlu_high_school_biology: {<<: *mmlu, source: {<<: *source, config: high_school_biology}}
  mmlu_high_school_chemistry: {<<: *mmlu, source: {<<: *source, config: high_school_chemistry}}
  mmlu_high_school_computer_science: {<<: *mmlu, source: {<<: *source, config: high_school_computer_science}}
  mmlu_high_school_european_history: {<<: *mmlu, source: {<<: *source, config: high_school_european_history}}
  mmlu_high_school_geography: {<<: *mmlu, source: {<<: *source, config: high_school_geography}, verified: true}
  mmlu_high_school_government_and_politics: {<<: *mmlu, source: {<<: *source, config: high_school_government_and_politics}}
  mmlu_high_school_macroeconomics: {<<: *mmlu, source: {<<: *source, config: high_school_macroeconomics}}
  mmlu_high_school_mathematics: {<<: *mmlu, source: {<<: *source, config: high_school_mathematics}}
  mmlu_high_school_microeconomics: {<<: *mmlu, source: {<<: *source, config: high_school_microeconomics}}
  mmlu_high_school_physics: {<<: *mmlu, source: {<<: *source, config: high_school_physics}}
  mmlu_high_school_psychology: {<<: *mmlu, source: {<<: *source, config: high_school_psychology}}
  mmlu_high_school_statistics: {<<: *mmlu, source: {<<: *source, config: high_school_statistics}}
  mmlu_high_school_us_history: {<<: *mmlu, source: {<<: *source, config: high_school_us_history}}
  mmlu_high_school_world_history: {<<: *mmlu, source: {<<: *source, config: high_school_world_history}}
  mmlu_human_aging: {<<: *mmlu, source: {<<: *source, config: human_aging}}
  mmlu_human_sexuality: {<<: *mmlu, source: {<<: *source, config: human_sexuality}}
  mmlu_international_law: {<<: *mmlu, source: {<<: *source, config: international_law}}
  mmlu_jurisprudence: {<<: *mmlu, source: {<<: *source, config: jurisprudence}}
  mmlu_logical_fallacies: {<<: *mmlu, source: {<<: *source, config: logical_fallacies}}
  mmlu_machine_learning: {<<: *mmlu, source: {<<: *source, config: machine_learning}}
  mmlu_management: {<<: *mmlu, source: {<<: *source, config: management}}
  mmlu_marketing: {<<: *mmlu, source: {<<: *source, config: marketing}, verified: true}
  mmlu_medical_genetics: {<<: *mmlu, source: {<<: *source, config: medical_genetics}}
  mmlu_miscellaneous: {<<: *mmlu, source: {<<: *source, config: miscellaneous}}
  mmlu_moral_disputes: {<<: *mmlu, source: {<<: *source, config: moral_disputes}}
  mmlu_moral_scenarios: {<<: *mmlu, source: {<<: *source, config: moral_scenarios}}
  mmlu_nutrition: {<<: *mmlu, source: {<<: *source, config: nutrition}, verified: true}
  mmlu_philosophy: {<<: *mmlu, source: {<<: *source, config: philosophy}}
  mmlu_prehistory: {<<: *mmlu, source: {<<: *source, config: prehistory}}
  mmlu_professional_accounting: {<<: *mmlu, source: {<<: *source, config: professional_accounting}}
  mmlu_professional_law: {<<: *mmlu, source: {<<: *source, config: professional_law}}
  mmlu_professional_medicine: {<<: *mmlu, source: {<<: *source, config: professional_medicine}}
  mmlu_professional_psychology: {<<: *mmlu, source: {<<: *source, config: professional_psychology}}
  mmlu_public_relations: {<<: *mmlu, source: {<<: *source, config: public_relations}}
  mmlu_security_studies: {<<: *mmlu, source: {<<: *source, config: security_studies}}
  mmlu_sociology: {<<: *mmlu, source: {<<: *source, config: sociology}}
  mmlu_us_foreign_policy: {<<: *mmlu, source: {<<: *source, config: us_foreign_policy}, verified: true}
  mmlu_virology: {<<: *mmlu, source: {<<: *source, config: virology}}
  mmlu_world_religions: {<<: *mmlu, source: {<<: *source, config: world_religions}, verified: true}
