description: Questions answered from memory, with no passage
overlaps: [commonsense_reasoning]  # QASC and StrategyQA are closed-book questions too
tasks:
  arc_challenge: &arc
    description: School science questions that simple solvers get wrong
    source: {hub: allenai/ai2_arc, config: ARC-Challenge, train: train, dev: validation, eval: test}
    templates: science_qa
    options: "{{ choices.text }}"
    answer: "{{ choices.text[choices.label.index(answerKey)] }}"  # keys are letters in some rows, digits in others
    metric: accuracy
    verified: true
  arc_easy:
    <<: *arc
    description: School science questions
    source: {hub: allenai/ai2_arc, config: ARC-Easy, train: train, dev: validation, eval: test}
  natural_questions:
    description: Search queries with short answers
    source: {hub: google-research-datasets/nq_open, config: nq_open, train: train, eval: validation}
    templates: open_qa
    fields: &as_sentence
      question: "{{ question[:1] | upper }}{{ question[1:].rstrip('?') }}?"
    answer: "{{ answer }}"
    metric: exact_match
    verified: true
  trivia_qa:
    description: Trivia questions; any alias of the answer counts
    source: {hub: mandarjoshi/trivia_qa, config: rc.nocontext, train: train, eval: validation}
    templates: open_qa
    answer: "{{ [answer.value] + answer.aliases }}"
    metric: exact_match
    verified: true
  web_questions:
    description: Questions about Freebase entities (not in FLAN)
    source: {hub: stanfordnlp/web_questions, train: train, eval: test}
    templates: open_qa
    fields: *as_sentence
    answer: "{{ answers }}"
    metric: exact_match
    verified: true
