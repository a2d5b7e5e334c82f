# Print the minimum CPU seconds of glmnet's path, at its default tolerance.
# Arguments: a file of [X y] as column-major doubles, the row count, each l1_ratio, and lambda.min.ratio.
arguments <- commandArgs(trailingOnly = TRUE)
values <- matrix(readBin(arguments[1], "double", file.size(arguments[1]) / 8), as.integer(arguments[2]))
X <- values[, -ncol(values)]
y <- values[, ncol(values)]
for (l1_ratio in as.numeric(strsplit(arguments[3], ",")[[1]])) {
  largest <- max(abs(crossprod(X, y - mean(y)))) / nrow(X) / l1_ratio
  lambda <- largest * as.numeric(arguments[4])^seq(0, 1, length.out = 100)
  fit_path <- function() glmnet::glmnet(X, y, alpha = l1_ratio, lambda = lambda, standardize = FALSE)
  cat(min(replicate(6, sum(system.time(fit_path())[1:2]))), "\n")
}
