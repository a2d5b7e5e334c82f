# Writes sandwich.csv: Rscript write_sandwich.R
library(sandwich)
data("PetersenCL")
rows <- list()
add <- function(case, V) rows[[case]] <<- sprintf("%s,%.12e,%.12e,%.12e", case, V[1, 1], V[1, 2], V[2, 2])

fit <- lm(y ~ x, PetersenCL)
weighted <- lm(y ~ x, PetersenCL, weights = 1 + firm %% 3 + year %% 2)
for (type in c("HC0", "HC1", "HC2", "HC3")) {
  add(paste0("petersen,", type, ","), vcovHC(fit, type = type))
  add(paste0("petersen,", type, ",firm"), vcovCL(fit, ~firm, type = type))
  add(paste0("petersen,", type, ",year"), vcovCL(fit, ~year, type = type))
  add(paste0("petersen,", type, ",firm year"), vcovCL(fit, ~ firm + year, type = type))
  add(paste0("weighted,", type, ","), vcovHC(weighted, type = type))
}
add("weighted,HC1,firm", vcovCL(weighted, ~firm, type = "HC1"))
huron <- lm(LakeHuron ~ time(LakeHuron))
for (lag in c(0, 1, 4, 20)) {
  add(paste0("huron,HAC,", lag), NeweyWest(huron, lag = lag, prewhite = FALSE, adjust = TRUE))
}
writeLines(c("data,cov_type,argument,v00,v01,v11", unlist(rows)), "sandwich.csv")
