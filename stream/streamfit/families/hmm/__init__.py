"""Hidden Markov models.

model            `HMM`, as users see it
inference        filtering, smoothing, decoding and sampling under given parameters

labelled         the family whose states are observed, and so are counted
labelled_rows    its stored form
labelled_scores  its chances and scores
emissions        what its states emit

family           the family whose states are hidden, and what it does with each record
rows             its stored form
learner          what it does with each block of records, and on merging and reading
steps            records as the learner keeps them, and the sample of them that bounds its memory
search           batch EM from many starts
moves            ways out of a local optimum
baum_welch       rounds of EM
posterior        the E-step: forward and backward
"""
