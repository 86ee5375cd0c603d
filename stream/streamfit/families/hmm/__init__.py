"""Hidden Markov models.

model       `HMM`, as users see it
inference   filtering, smoothing, decoding and sampling under given parameters
labelled    the family whose states are observed, and so are counted
emissions   what those states emit
family      the family whose states are hidden, and what it does with each record
rows        that family's stored form
learner     what that family does with each block of records, and on merging and reading
steps       records as the learner keeps them, and the sample of them that bounds its memory
search      batch EM from many starts
baum_welch  rounds of EM
"""
