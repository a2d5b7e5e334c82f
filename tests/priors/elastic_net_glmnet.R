# Prints the expected values of test_matches_glmnet in test_elastic_net.py. Run it with Rscript.
library(glmnet)
i <- 1:30
X <- outer(i, 1:6, function(i, j) j * sin(i * j) + cos(i))
y <- drop(X %*% c(2, -1, 0, 0, 0.3, 0)) + cos(i^2)
w <- 1 + i %% 3
y <- y / sqrt(cov.wt(cbind(y), w / sum(w), method = "ML")$cov[1])
for (standardize in c(FALSE, TRUE)) {
  fit <- glmnet(X, y, weights = w, alpha = 0.3, lambda = 0.1, standardize = standardize, thresh = 1e-22)
  cat(sprintf("%.10f", as.vector(coef(fit))), sep = ", ")
  cat("\n")
}
