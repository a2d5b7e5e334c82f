# Writes the data and the expected values for test_published.py. Run it in this directory: Rscript write_expected.R
# UScrime is from the R package MASS (Ehrlich 1973; Vandaele 1978), and attitude from R's datasets (Chatterjee and
# Price 1977).
suppressMessages({library(BMS); library(BayesFactor)})
write_table <- function(table, path) write.csv(format(table, digits = 15, trim = TRUE), path, row.names = FALSE, quote = FALSE)

crime <- MASS::UScrime
write.csv(crime, "uscrime.csv", row.names = FALSE, quote = FALSE)
crime[, -2] <- log(crime[, -2])
compute_inclusion <- function(...) {
  fit <- bms(crime[, c(16, 1:15)], mcmc = "enumerate", user.int = FALSE, ...)
  coef(fit, order.by.pip = FALSE)[, "PIP"]
}
write_table(data.frame(
  term = names(crime)[1:15],
  uniform = compute_inclusion(g = 47, mprior = "uniform"),
  beta_binomial = compute_inclusion(g = 225, mprior = "random", mprior.size = 5)
), "uscrime_inclusion.csv")

write.csv(attitude, "attitude.csv", row.names = FALSE, quote = FALSE)
# rscaleCont = 1 is Zellner and Siow's prior.
factors <- extractBF(regressionBF(rating ~ ., attitude, rscaleCont = 1, progress = FALSE), logbf = TRUE)
write_table(data.frame(terms = rownames(factors), log_bayes_factor = factors$bf), "attitude_bayes_factors.csv")
