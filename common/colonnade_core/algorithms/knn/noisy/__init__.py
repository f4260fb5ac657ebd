"""kNN on a noisy coreset, whose cells vote in place of the training rows."""
