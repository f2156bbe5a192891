"""What is counted from the rows beside any model: biases, the spectrum, trends and the kinds' weights."""
