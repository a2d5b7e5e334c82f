# Usage: Rscript horseshoe_peers.R PACKAGE DATA.csv DRAWS.csv DRAW_COUNT
# Sample one chain with an R package, write its draws, and print the CPU seconds. The last column is y.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(arguments[1], character.only = TRUE))
data <- read.csv(arguments[2], header = FALSE)
X <- as.matrix(data[-ncol(data)])
y <- data[[ncol(data)]] - mean(data[[ncol(data)]])
count <- as.integer(arguments[4])
burn <- count %/% 10
set.seed(1)
seconds <- system.time(invisible(capture.output(draws <- switch(arguments[1],
  horseshoe = with(
    horseshoe(y, X, method.tau = "halfCauchy", method.sigma = "Jeffreys", burn = burn, nmc = count),
    cbind(t(BetaSamples), Sigma2Samples, TauSamples)
  ),
  bayesreg = with(
    bayesreg(y ~ ., data.frame(X, y), prior = "hs", n.samples = count, burnin = burn, thin = 1, n.cores = 1),
    cbind(t(beta), c(sigma2), c(tau2))
  ),
  Mhorseshoe = with(
    approx_horseshoe(y, X, burn = burn, iter = count),
    cbind(BetaSamples, Sigma2Samples, TauSamples)
  )
))))
write.table(draws, arguments[3], sep = ",", row.names = FALSE, col.names = FALSE)
cat(seconds[["user.self"]] + seconds[["sys.self"]])
