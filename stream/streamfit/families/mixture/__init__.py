"""Mixtures learned in one pass: records are summarised as they come, and a read fits the summary.

estimator   `Mixture`
family      the family: collecting records and scoring them
labels      the same, for components of labels
contents    the layout of a row
learner     digesting a block, and merging
tracker     from a block of Gaussian records to cells
cells       the archive of cells, and points that stand for it
sample      the weighted sample, for records that cells cannot hold
search      fitting the summary, from many starts
moves       ways out of a local optimum
em          EM on weighted points
"""
