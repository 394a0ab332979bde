"""Has a function run as a textbook would write it, so that `explain` can print what the engine then does.

mode         sees each op and each step of the backward walk, and asks the others for something plainer
expressions  how each value came about, which is what the others match
arithmetic, activations, softmaxes, labels
             spellings of the forward pass, such as 1 / (1 + exp(−z)), and the op that each one means
images       a convolution or a pooling as one step
cases        the backward pass without its provisions for cases that did not arise, such as ties
cancelling   the logarithm's 1/p against the slope of a softmax or sigmoid, which leaves p − d
constants    captured arrays, kept by name instead of being computed with
"""
