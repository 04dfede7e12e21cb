# FLAN adds training clusters one at a time and scores three held-out ones. Its seventh, conversational QA,
# is not a cluster here.
title: Clusters in the Mixture
setting: mixture.clusters
values:
  1: [summarization]
  2: [summarization, translation]
  3: [summarization, translation, reading]
  4: [summarization, translation, reading, sentiment]
  5: [summarization, translation, reading, sentiment, struct_to_text]
  6: [summarization, translation, reading, sentiment, struct_to_text, coreference]
fixed:
  hold_out: [nli+closed_book_qa+commonsense]
  mixture: {tasks: []}
  eval: {tasks: [], clusters: []}
