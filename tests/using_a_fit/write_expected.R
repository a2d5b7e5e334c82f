# Writes the expected values of the tests in this directory: Rscript write_expected.R
library(emmeans)

write_values <- function(table, name) write.csv(format(table, digits = 12, trim = TRUE), paste0(name, ".csv"), row.names = FALSE, quote = FALSE)
select_columns <- function(grid) {
  table <- as.data.frame(summary(grid, infer = c(TRUE, FALSE), adjust = "none"))
  setNames(table[, ncol(table) - c(4, 3, 1, 0)], c("mean", "se", "lower", "upper"))
}

full <- lm(breaks ~ wool * tension, warpbreaks)
cars <- lm(mpg ~ wt * factor(am) + hp, mtcars)
write_values(rbind(
  cbind(case = "means", select_columns(emmeans(full, ~tension))),
  cbind(case = "means_by", select_columns(emmeans(full, ~ tension | wool))),
  cbind(case = "effects", select_columns(contrast(emmeans(full, ~tension), "trt.vs.ctrl"))),
  cbind(case = "effects_by", select_columns(contrast(emmeans(full, ~ tension | wool), "trt.vs.ctrl"))),
  cbind(case = "slopes_by", select_columns(emtrends(cars, ~am, "wt"))),
  cbind(case = "unbalanced", select_columns(emmeans(cars, ~wt, at = list(wt = c(2, 4)), weights = "proportional")))
), "emmeans")

compare_nested <- function(case, small, large) {
  table <- anova(small, large)
  data.frame(case, statistic = table$F[2], p_value = table$`Pr(>F)`[2], df_num = table$Df[2], df_den = table$Res.Df[2])
}
weighted <- lm(mpg ~ wt + hp + qsec + disp, mtcars, weights = carb)
write_values(rbind(
  compare_nested("term", lm(breaks ~ wool + tension, warpbreaks), full),
  compare_nested("terms", lm(breaks ~ wool, warpbreaks), full),
  compare_nested("equalities", lm(mpg ~ wt + I(hp + disp) + offset(0.5 * qsec), mtcars, weights = carb), weighted)
), "anova")

new <- data.frame(wt = c(2, 4), hp = c(100, 200), qsec = 18, disp = 200)
write_values(data.frame(
  predict(weighted, new, interval = "prediction", level = 0.9, weights = c(1, 4)),
  mean = predict(weighted, new, interval = "confidence", level = 0.9), aic = AIC(weighted), bic = BIC(weighted)
), "intervals")
