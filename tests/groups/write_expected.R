# Writes expected.json: Rscript write_expected.R
library(lmerTest)
control <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-12), calc.derivs = FALSE)
sleep <- transform(sleepstudy, w = 1 + (seq_along(Days) %% 3), o = sqrt(seq_along(Days)))
unbalanced <- sleep[(seq_len(180) * 7) %% 11 < 6, ]
cakes <- transform(cake, temperature = factor(temperature, ordered = FALSE))
cases <- list(
  sleepstudy = list(Reaction ~ Days + (Days | Subject), sleep),
  independent = list(Reaction ~ Days + (Days || Subject), sleep),
  weighted = list(Reaction ~ Days + offset(o) + (Days | Subject), unbalanced, unbalanced$w),
  no_intercept = list(Reaction ~ 0 + Days + (0 + Days | Subject), unbalanced),
  crossed_slopes = list(Reaction ~ Days + (Days | Subject) + (1 | Days), unbalanced, unbalanced$w),
  Penicillin = list(diameter ~ 1 + (1 | plate) + (1 | sample), Penicillin),
  Pastes = list(strength ~ 1 + (1 | batch / cask), Pastes),
  Dyestuff2 = list(Yield ~ 1 + (1 | Batch), Dyestuff2),
  cake = list(angle ~ recipe * temperature + (1 | recipe:replicate), cakes),
  Oats = list(yield ~ nitro + (nitro | Block) + (1 | Block:Variety), as.data.frame(nlme::Oats)),
  InstEval = list(y ~ service + (1 | s) + (1 | d), InstEval)
)
describe_fit <- function(case, is_reml) {
  arguments <- list(case[[1]], case[[2]], REML = is_reml, control = control)
  if (length(case) > 2) arguments$weights <- case[[3]]
  is_small <- nrow(case[[2]]) < 1000
  fit <- do.call(if (is_small) lmerTest::lmer else lme4::lmer, arguments)
  components <- as.data.frame(VarCorr(fit))
  is_sd <- is.na(components$var2) & components$grp != "Residual"
  first_effects <- lapply(ranef(fit), function(frame) unname(unlist(frame[1, ])))
  list(
    coef = I(unname(fixef(fit))), se = I(unname(sqrt(diag(as.matrix(vcov(fit)))))),
    dof = I(if (is_small) unname(coef(summary(fit))[, "df"]) else numeric()),
    sigma = sigma(fit), loglik = as.numeric(logLik(fit)), aic = AIC(fit), singular = isSingular(fit),
    sorted_sd = I(sort(components$sdcor[is_sd])), corr = I(components$sdcor[!is.na(components$var2)]),
    first_effects = lapply(first_effects, I), fitted = unname(head(fitted(fit), 4))
  )
}
lines <- character()
for (name in names(cases)) for (method in c("ols", "mle")) {
  text <- jsonlite::toJSON(describe_fit(cases[[name]], method == "ols"), digits = I(13), auto_unbox = TRUE)
  lines <- c(lines, sprintf('"%s %s": %s', name, method, text))
}
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "expected.json")
