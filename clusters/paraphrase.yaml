description: Paraphrase. Do two texts mean the same?
overlaps: [nli]
tasks:
  mrpc:
    description: Microsoft Research Paraphrase Corpus, from news
    source: {hub: nyu-mll/glue, config: mrpc, train: train, eval: validation}
    templates: paraphrase
    fields: &pair {first: "{{ sentence1 | trim }}", second: "{{ sentence2 | trim }}"}
    labels: &same {0: "no", 1: "yes"}
    answer: "{{ label }}"
    metric: accuracy
    verified: true
  paws:
    description: Wikipedia sentence pairs with nearly the same words
    source: {hub: google-research-datasets/paws, config: labeled_final, train: train, eval: test}
    templates: paraphrase
    fields: *pair
    labels: *same
    answer: "{{ label }}"
    metric: accuracy
    verified: true
  qqp:
    description: Quora Question Pairs
    source: {hub: nyu-mll/glue, config: qqp, train: train, eval: validation}
    templates: duplicate_questions
    fields: {first: "{{ question1 | trim }}", second: "{{ question2 | trim }}"}
    labels: *same
    answer: "{{ label }}"
    metric: accuracy
    verified: true
  stsb:
    description: Semantic Textual Similarity, rounded to six grades as in FLAN
    source: {hub: nyu-mll/glue, config: stsb, train: train, eval: validation}
    templates: similarity
    fields: *pair
    filter: label >= 0
    options: ["0", "1", "2", "3", "4", "5"]
    answer: "{{ (label + 0.5) | int }}"
    metric: accuracy
    verified: true
