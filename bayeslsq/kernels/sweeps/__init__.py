"""One Markov chain sweep per problem shape. Each works for every family in `mixtures`."""
