# Writes expected.json. Run it from this directory: Rscript write_expected.R
library(nlme)

format_vector <- function(values) paste0("[", paste(sprintf("%.12g", values), collapse = ", "), "]")
format_object <- function(name, fields) {
  entries <- paste0('    "', names(fields), '": ', vapply(fields, format_vector, ""), collapse = ",\n")
  paste0('  "', name, '": {\n', entries, "\n  }")
}

fit_arima <- function(missing_rows) {
  level <- replace(as.numeric(LakeHuron), missing_rows, NA)
  fit <- arima(level, order = c(2, 0, 0), xreg = 1875:1972 - 1920, method = "ML", SSinit = "Rossignol2011",
               optim.control = list(reltol = 1e-15, maxit = 1000, ndeps = rep(1e-5, 4)))
  forecast <- predict(fit, n.ahead = 5, newxreg = 1973:1977 - 1920)
  list(phi = coef(fit)[1:2], coef = coef(fit)[3:4], loglik = fit$loglik, aic = fit$aic,
       forecast = forecast$pred, forecast_se = forecast$se)
}

ovary <- as.data.frame(Ovary)
ovary$day <- ave(ovary$Time, ovary$Mare, FUN = seq_along)
fit_gls <- function(data, correlation, method) {
  fit <- gls(follicles ~ sin(2 * pi * Time) + cos(2 * pi * Time), data, correlation = correlation,
             method = method, control = glsControl(msTol = 1e-14))
  list(phi = coef(fit$modelStruct$corStruct, unconstrained = FALSE), coef = coef(fit),
       se = sqrt(diag(vcov(fit))), sigma = fit$sigma, loglik = fit$logLik)
}
with_gaps <- ovary[seq_len(nrow(ovary)) %% 7 != 3 & seq_len(nrow(ovary)) %% 11 != 5, ]

results <- list(
  lake = fit_arima(integer(0)),
  lake_gaps = fit_arima(c(2, 11, 12, 14, 41, 61:65, 97)),
  ovary_ar1 = fit_gls(ovary, corAR1(form = ~ 1 | Mare), "REML"),
  ovary_ar2 = fit_gls(ovary, corARMA(form = ~ 1 | Mare, p = 2), "REML"),
  ovary_ar2_ml = fit_gls(ovary, corARMA(form = ~ 1 | Mare, p = 2), "ML"),
  ovary_ar3_gaps = fit_gls(with_gaps, corARMA(form = ~ day | Mare, p = 3), "REML")
)
cat("{\n", paste(mapply(format_object, names(results), results), collapse = ",\n"), "\n}\n", sep = "", file = "expected.json")
