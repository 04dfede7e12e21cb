description: Natural language inference. Does one text follow from another?
overlaps: [paraphrase]
tasks:
  anli_r1: &anli
    description: Adversarial NLI, round 1
    source: {hub: facebook/anli, config: plain_text, train: train_r1, eval: test_r1}
    templates: nli_three_way
    labels: &three_way {0: entailment, 1: neutral, 2: contradiction}
    answer: "{{ label }}"
    metric: accuracy
    verified: true
  anli_r2:
    <<: *anli
    description: Adversarial NLI, round 2
    source: {hub: facebook/anli, config: plain_text, train: train_r2, eval: test_r2}
    verified: false
  anli_r3:
    <<: *anli
    description: Adversarial NLI, round 3
    source: {hub: facebook/anli, config: plain_text, train: train_r3, eval: test_r3}
    verified: false
  cb:
    description: CommitmentBank
    source: {hub: aps/super_glue, config: cb, train: train, eval: validation}
    templates: nli_three_way
    fields:
      hypothesis: "{{ hypothesis[:1] | upper }}{{ hypothesis[1:] }}."
    labels: {0: entailment, 1: contradiction, 2: neutral}  # not MNLI's order
    answer: "{{ label }}"
    metric: accuracy
    verified: true
  mnli: &mnli
    description: MultiNLI, scored on the genres it trains on
    source: {hub: nyu-mll/glue, config: mnli, train: train, eval: validation_matched}
    templates: nli_three_way
    labels: *three_way
    answer: "{{ label }}"
    metric: accuracy
    verified: true
  mnli_mismatched:
    <<: *mnli
    description: MultiNLI, scored on other genres
    source: {hub: nyu-mll/glue, config: mnli, eval: validation_mismatched}
    eval_only: true
    verified: false
  qnli:
    description: Does a Wikipedia sentence answer a SQuAD question?
    source: {hub: nyu-mll/glue, config: qnli, train: train, eval: validation}
    templates: qnli
    labels: {0: "yes", 1: "no"}
    answer: "{{ label }}"
    metric: accuracy
    verified: true
  rte:
    description: Recognizing Textual Entailment
    source: {hub: aps/super_glue, config: rte, train: train, eval: validation}
    templates: nli_two_way
    labels: {0: entailment, 1: not entailment}
    answer: "{{ label }}"
    metric: accuracy
    verified: true
  snli:
    description: Stanford NLI, from image captions
    source: {hub: stanfordnlp/snli, config: plain_text, train: train, dev: validation, eval: test}
    templates: nli_three_way
    labels: *three_way
    answer: "{{ label }}"
    metric: accuracy
    verified: true
  wnli:
    description: Winograd schemas recast as entailment
    source: {hub: nyu-mll/glue, config: wnli, train: train, eval: validation}
    templates: nli_two_way
    fields: {premise: "{{ sentence1 }}", hypothesis: "{{ sentence2 }}"}
    labels: {0: not entailment, 1: entailment}  # the reverse of RTE
    answer: "{{ label }}"
    metric: accuracy
    verified: true
