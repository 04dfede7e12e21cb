description: Commonsense. What causes, follows or achieves something?
overlaps: [reading_commonsense, commonsense_reasoning]
tasks:
  copa:
    description: Choice of Plausible Alternatives
    source: {hub: aps/super_glue, config: copa, train: train, eval: validation}
    templates: copa
    fields:
      relation: "{{ question }}"
      # In lower case, so that they read on from the plain template's "because" or "so".
      clause1: "{{ choice1 if choice1.startswith('I ') else choice1[0] | lower ~ choice1[1:] }}"
      clause2: "{{ choice2 if choice2.startswith('I ') else choice2[0] | lower ~ choice2[1:] }}"
    options: "{{ [clause1, clause2] }}"
    answer: "{{ [clause1, clause2][label] }}"
    metric: accuracy
    verified: true
  hellaswag:
    description: Endings of video captions and wikiHow articles
    source: {hub: Rowan/hellaswag, train: train, eval: validation}
    templates: continuation
    fields:
      # wikiHow rows carry markers such as [header] and [step].
      story: '{{ ctx | replace(" [title]", ".") | replace("..", ".") | regex_replace("\\[\\w+\\] *", "") | trim }}'
      context: "{{ activity_label ~ ': ' if activity_label else '' }}{{ story }}"
      clean_endings: '{{ endings | map("regex_replace", "\\[\\w+\\] *", "") | map("trim") | list }}'
    options: "{{ clean_endings }}"
    answer: "{{ clean_endings[label | int] }}"
    metric: accuracy
    verified: true
  piqa:
    description: Physical Interaction QA
    source: {hub: baber/piqa, train: train, eval: validation}
    templates: piqa
    options: "{{ [sol1, sol2] }}"
    answer: "{{ [sol1, sol2][label] }}"
    filter: sol1 != sol2
    metric: accuracy
    verified: true
  story_cloze:
    description: Endings of four-sentence stories
    source:
      train: data/story_cloze/validation.csv  # as in FLAN: the set has no labelled training split
      eval: data/story_cloze/test.csv
      manual: >-
        Request the spring 2016 Story Cloze Test at https://cs.rochester.edu/nlp/rocstories/ and save its two
        CSV files as data/story_cloze/validation.csv and test.csv, in your working directory or catalog folder.
    templates: continuation
    fields:
      context: "{{ InputSentence1 }} {{ InputSentence2 }} {{ InputSentence3 }} {{ InputSentence4 }}"
      endings: "{{ [RandomFifthSentenceQuiz1, RandomFifthSentenceQuiz2] }}"
    options: "{{ endings }}"
    answer: "{{ endings[AnswerRightEnding | int - 1] }}"  # numbered from 1
    metric: accuracy
    verified: false
