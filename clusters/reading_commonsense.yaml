description: Reading comprehension that needs common sense
overlaps: [reading, commonsense, commonsense_reasoning]
tasks:
  cosmos_qa:
    description: Inferences from personal stories
    source: {hub: allenai/cosmos_qa, revision: refs/convert/parquet, data_dir: default, train: train, eval: validation}
    templates: cosmos_qa
    fields:
      passage: "{{ context }}"
      choices: "{{ [answer0, answer1, answer2, answer3] }}"
    options: "{{ choices }}"
    answer: "{{ choices[label] }}"
    metric: accuracy
    verified: true
  record:
    description: Name the entity missing from a sentence about a news story; several may be right
    source: {hub: aps/super_glue, config: record, train: train, eval: validation}
    templates: record
    fields:
      passage: '{{ passage | replace("\n@highlight\n", "\n- ") }}'
      before: "{{ query.partition('@placeholder')[0] }}"
      after: "{{ query.partition('@placeholder')[2] | trim or '.' }}"
      query: "{{ query | replace('@placeholder', '___') }}"
    options: "{{ (entities + answers) | sort }}"
    answer: "{{ answers }}"
    metric: accuracy
    verified: true
