# The R peers of selection.py. It prints the CPU seconds, and then the inclusion probabilities.
# Arguments: package, data file (doubles, by column, with y last), row count, g, inclusion, iterations, seed.
arguments <- commandArgs(trailingOnly = TRUE)
library(arguments[1], character.only = TRUE)
values <- as.numeric(arguments[-(1:2)])
data <- matrix(readBin(arguments[2], "double", file.size(arguments[2]) / 8), values[1])
X <- data[, -ncol(data)]
y <- data[, ncol(data)]
# BoomSpikeSlab gives the same chain for many different seeds, so each run also has its own column order.
set.seed(values[5])
permutation <- sample(ncol(X))
X <- X[, permutation]

seconds <- system.time(if (arguments[1] == "BAS") {
  fit <- bas.lm(y ~ X, prior = "g-prior", alpha = values[2], modelprior = Bernoulli(values[3]),
                n.models = 2^ncol(X), method = "deterministic")
  probabilities <- fit$probne0[-1]
} else {
  prior <- SpikeSlabPrior(cbind(1, X), y, prior.information.weight = nrow(X) / values[2], diagonal.shrinkage = 0,
                          prior.df = 0.01, prior.inclusion.probabilities = c(1, rep(values[3], ncol(X))))
  fit <- lm.spike(y ~ X, niter = values[4], prior = prior, ping = 0, seed = values[5])
  probabilities <- colMeans(fit$beta[-seq_len(values[4] %/% 10), -1] != 0)
})
cat(seconds[["user.self"]] + seconds[["sys.self"]], format(probabilities[order(permutation)], digits = 15), "\n")
