# Rscript r_peers.R PEER FILE ROWS TREES. FILE holds the doubles of the columns fold, y, d and X.
# Prints the CPU seconds of cross-fitting y and d, and their out-of-fold mean squared errors.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(arguments[1], character.only = TRUE))
values <- readBin(arguments[2], "double", file.size(arguments[2]) / 8)
table <- matrix(values, nrow = as.integer(arguments[3]))
fold <- table[, 1]
x <- table[, -(1:3)]
colnames(x) <- paste0("x", seq_len(ncol(x)))
if (arguments[1] == "glmnet" && mean(x != 0) < 0.3) x <- Matrix::Matrix(x, sparse = TRUE)

peers <- list(
  # The other folds are the inner folds, as they are for us.
  glmnet = function(target, binary, train) {
    model <- cv.glmnet(
      x[train, ], target[train],
      family = if (binary) "binomial" else "gaussian",
      nlambda = 30, foldid = as.integer(factor(fold[train]))
    )
    predict(model, x[!train, ], s = "lambda.min", type = "response")
  },
  ranger = function(target, binary, train) {
    model <- ranger(
      x = x[train, ], y = target[train], num.trees = as.integer(arguments[4]),
      mtry = floor(if (binary) sqrt(ncol(x)) else ncol(x) / 3),
      min.node.size = if (binary) 1 else 5,
      num.threads = 1, oob.error = FALSE, seed = 1, verbose = FALSE
    )
    predict(model, x[!train, ], num.threads = 1)$predictions
  }
)

error <- function(target) {
  binary <- all(target %in% c(0, 1))
  squares <- sapply(unique(fold), function(k) {
    sum((target[fold == k] - peers[[arguments[1]]](target, binary, fold != k))^2)
  })
  sum(squares) / length(target)
}
taken <- system.time(errors <- c(error(table[, 2]), error(table[, 3])))
cat(taken[["user.self"]] + taken[["sys.self"]], errors, "\n")
