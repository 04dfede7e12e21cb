description: Sentiment. Is the writer pleased?
tasks:
  imdb:
    description: Long movie reviews
    source: {hub: stanfordnlp/imdb, config: plain_text, train: train, eval: test}
    templates: sentiment
    fields:
      noun: movie review
      text: '{{ text | regex_replace("\\s*(<br />\\s*)+", "\n") | trim }}'
    labels: &polarity {0: negative, 1: positive}
    answer: "{{ label }}"
    metric: accuracy
    verified: true
  rotten_tomatoes:
    description: Sentences from movie reviews (not in FLAN; shares sentences with SST-2)
    source: {hub: cornell-movie-review-data/rotten_tomatoes, train: train, dev: validation, eval: test}
    templates: sentiment
    fields: {noun: movie review}
    labels: *polarity
    answer: "{{ label }}"
    metric: accuracy
    verified: true
  sentiment140:
    description: Tweets
    source: {hub: stanfordnlp/sentiment140, revision: refs/convert/parquet, data_dir: sentiment140, train: train, eval: test}
    templates: sentiment
    fields: {noun: tweet, text: "{{ text | trim }}"}
    filter: sentiment != 2  # neutral tweets, which only the test split has
    labels: {0: negative, 4: positive}
    answer: "{{ sentiment }}"
    metric: accuracy
    verified: false
  sst2:
    description: Stanford Sentiment Treebank, phrases from movie reviews
    source: {hub: nyu-mll/glue, config: sst2, train: train, eval: validation}
    templates: sentiment
    fields: {noun: movie review, text: "{{ sentence | trim }}"}
    labels: *polarity
    answer: "{{ label }}"
    metric: accuracy
    verified: true
  yelp_polarity:
    description: Reviews of businesses
    source: {hub: fancyzhx/yelp_polarity, train: train, eval: test}
    templates: sentiment
    fields:
      noun: customer review
      text: '{{ text | replace("\\n", "\n") | trim }}'
    labels: *polarity
    answer: "{{ label }}"
    metric: accuracy
    verified: false
