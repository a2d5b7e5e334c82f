# Writes expected.json. Run from this directory: Rscript write_expected.R
library(quantreg)
library(nlme)
data(engel)
format_values <- function(x) paste0("[", paste(format(unname(x), digits = 15), collapse = ", "), "]")
format_entry <- function(name, fields) {
  sprintf('  "%s": {%s}', name, paste0('"', names(fields), '": ', sapply(fields, format_values), collapse = ", "))
}
entries <- c()
for (q in c(0.1, 0.25, 0.5, 0.75, 0.9)) {
  fit <- rq(foodexp ~ income, q, engel)
  fields <- list(coef = coef(fit), se = summary(fit, se = "nid")$coefficients[, 2], loglik = c(logLik(fit)))
  entries <- c(entries, format_entry(paste("engel", q), fields))
}
control <- glsControl(tolerance = 1e-12, msTol = 1e-14, opt = "optim")
for (method in c("REML", "ML")) {
  fit <- gls(dist ~ speed, cars, weights = varExp(form = ~speed), method = method, control = control)
  ratios <- coef(fit$modelStruct$varStruct, unconstrained = FALSE)
  fields <- list(coef = coef(fit), se = summary(fit)$tTable[, 2], sigma = fit$sigma, sigma_beta = ratios, loglik = fit$logLik)
  entries <- c(entries, format_entry(paste("cars", method), fields))
  sorted <- chickwts[order(chickwts$feed), ]
  fit <- gls(weight ~ feed, sorted, weights = varIdent(form = ~ 1 | feed), method = method, control = control)
  ratios <- coef(fit$modelStruct$varStruct, unconstrained = FALSE)[levels(sorted$feed)[-1]]
  fields <- list(coef = coef(fit), se = summary(fit)$tTable[, 2], sigma = fit$sigma, sigma_beta = log(ratios), loglik = fit$logLik)
  entries <- c(entries, format_entry(paste("chickwts", method), fields))
}
writeLines(c("{", paste(entries, collapse = ",\n"), "}"), "expected.json")
