"""The columns of a row: the inputs, the outputs, and then these two, counted from its end."""

TIME, LEARN = -2, -1
EXTRAS = 2
# An archived row has the seconds since the row before in place of a timestamp. They are negative after a gap.
STEP = TIME
# And this as its `learn` where the state had to follow readings that the model could not explain.
FOLLOWED = 0.5
