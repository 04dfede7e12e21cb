description: Reading comprehension. Questions about a given text
overlaps: [reading_commonsense]
tasks:
  boolq:
    description: Yes/no questions about Wikipedia paragraphs
    source: {hub: aps/super_glue, config: boolq, train: train, eval: validation}
    templates: boolq
    fields:
      question: "{{ question[:1] | upper }}{{ question[1:].rstrip('?') }}?"
    labels: {0: "no", 1: "yes"}
    answer: "{{ label }}"
    metric: accuracy
    verified: true
  drop:
    description: Questions that need counting, sorting or arithmetic over a paragraph
    source: {hub: ucinlp/drop, train: train, eval: validation}
    templates: passage_qa
    fields: {passage: "{{ passage | trim }}"}
    filter: answers_spans.spans
    answer: "{{ answers_spans.spans }}"
    metric: f1
    verified: false
  multirc:
    description: Is a candidate one of a question's right answers?
    source: {hub: aps/super_glue, config: multirc, train: train, eval: validation}
    templates: multirc
    fields: {passage: "{{ paragraph | trim }}", candidate: "{{ answer | trim }}"}
    labels: {0: "no", 1: "yes"}  # 0 is a wrong candidate
    answer: "{{ label }}"
    metric: accuracy
    verified: true
  openbookqa:
    description: Science questions, each with the fact that it applies
    source: {hub: allenai/openbookqa, config: additional, train: train, dev: validation, eval: test}
    templates: openbookqa
    fields: {fact: "{{ fact1 }}", question: "{{ question_stem }}"}
    options: "{{ choices.text }}"
    answer: "{{ choices.text[choices.label.index(answerKey)] }}"
    metric: accuracy
    verified: true
  squad:
    description: SQuAD 1.1, answers are spans of a paragraph
    source: {hub: rajpurkar/squad, config: plain_text, train: train, eval: validation}
    templates: passage_qa
    fields: &squad {passage: "{{ context | trim }}", question: "{{ question | trim }}"}
    answer: "{{ answers.text }}"
    metric: f1
    verified: true
  squad_v2:
    description: SQuAD 2.0, with unanswerable questions
    source: {hub: rajpurkar/squad_v2, train: train, eval: validation}
    templates: passage_qa_or_none
    fields: *squad
    answer: "{{ answers.text or ['unanswerable'] }}"
    metric: f1
    verified: false
