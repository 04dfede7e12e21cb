description: Reasoning from everyday and general knowledge, from the chain-of-thought papers
overlaps: [commonsense, reading_commonsense]
tasks:
  commonsense_qa:
    description: Everyday questions with five choices
    source: {hub: tau/commonsense_qa, train: train, eval: validation}
    templates: everyday_choice
    options: "{{ choices.text }}"
    answer: "{{ choices.text[choices.label.index(answerKey)] }}"
    metric: accuracy
    verified: true
  strategyqa:
    description: Yes/no questions whose steps are left implicit; the papers score every row
    source: {hub: wics/strategy-qa, config: strategyQA, revision: refs/convert/parquet, data_dir: strategyQA, eval: test}
    templates: implicit_yes_no
    fields: {working: "{{ facts | join(' ') }}"}
    options: ["yes", "no"]
    answer: "{{ 'yes' if answer else 'no' }}"
    rationale: "{{ working }}"
    metric: yes_no
    eval_only: true
    verified: true

  # Rationale files from the Flan 2022 collection, for training. They write a line break as a literal \n.
  # Their prompts come already worded, so the fields cut out the bare question for our templates.
  strategyqa_cot:
    description: StrategyQA questions with rationales (Flan 2022); they are rows of strategyqa
    source: &rationales
      train: data/cot/strategyqa_train.tsv.gz
      columns: [prompt, gold, steps]
      manual: >-
        Download the file of the same name, less .gz, from flan/v2/cot_data in github.com/google-research/FLAN,
        gzip it, and put it under data/cot/ in your working directory or catalog folder.
    templates: implicit_yes_no
    fields:
      question: "{{ prompt }}"
      working: &working '{{ steps | replace("\\n", "\n") | trim }}'
    options: ["yes", "no"]
    answer: "{{ gold }}"
    rationale: *working
    metric: yes_no
    verified: true
  ecqa_cot:
    description: CommonsenseQA questions with explanations (Flan 2022); some are scored rows of commonsense_qa
    source: {<<: *rationales, train: data/cot/ecqa_train.tsv.gz}
    templates: [everyday_choice, everyday_choice_cot]
    fields:
      parts: &parts '{{ prompt.split("\\nOptions:\\n- ") }}'
      question: &question '{{ parts[0] | replace("\\n", "\n") | trim }}'
    options: '{{ parts[1].split("\\n- ") | map("trim") }}'
    answer: "{{ gold | trim }}"
    rationale: *working
    metric: accuracy
    verified: true
  qasc_cot:
    description: Science questions answered by joining two facts (Flan 2022)
    source: {<<: *rationales, train: data/cot/qasc_train.tsv.gz}
    templates: [everyday_choice, everyday_choice_cot]
    fields:
      parts: *parts
      question: *question
      choices: '{{ parts[1].split("\\n- ") | map("regex_replace", "^\\([A-H]\\) *", "") | map("trim") | list }}'
    options: "{{ choices }}"
    answer: "{{ choices['ABCDEFGH'.index(gold[1])] }}"
    rationale: *working
    metric: accuracy
    verified: true
  creak_cot:
    description: True and false claims about entities, with explanations (Flan 2022)
    source: {<<: *rationales, train: data/cot/creak_train.tsv.gz}
    templates: claim_check
    fields:
      claim: '{{ prompt | regex_replace("^[^\"]*\"|\"[^\"]*$", "") | trim }}'  # the part in quotes
      working: *working
    labels: {"yes": "true", "no": "false"}
    answer: "{{ gold }}"
    rationale: *working
    metric: accuracy
    verified: true
  sensemaking_cot:
    description: Which of two sentences defies common sense, and why? (Flan 2022)
    source: {<<: *rationales, train: data/cot/sensemaking_train.tsv.gz}
    templates: nonsense
    fields:
      pair: '{{ prompt.split("\\n- Sentence ")[1:] | map("regex_replace", "^[AB]: \"|\"(\\\\n)?$", "") | map("trim") | list }}'
      absurd: "{{ pair['AB'.index(gold[-1])] }}"
      sensible: "{{ pair['BA'.index(gold[-1])] }}"
    filter: absurd != sensible
    options: "{{ pair }}"
    answer: "{{ absurd }}"
    rationale: *working
    metric: accuracy
    verified: true
