# Serves the requests of r_process.py, in the format of r_values.py, with base R alone.
# Its own names live below the base environment, where a plug-in can neither mask nor remove them.
serve_all <- local(envir = new.env(parent = baseenv()), {
  pipes <- paste0("/dev/fd/", commandArgs(trailingOnly = TRUE))
  kinds <- c(null = 0L, numbers = 1L, texts = 2L, list = 3L, truths = 4L)

  receive <- function(pipe) {
    take <- function(what, n = 1) readBin(pipe, what, n, endian = "little")
    kind <- take("integer")
    if (!length(kind)) quit(save = "no")
    n <- take("double")
    if (kind == kinds[["null"]]) return(NULL)
    text <- function(i) `Encoding<-`(rawToChar(take("raw", take("integer"))), "UTF-8")
    value <- switch(names(kinds)[kind + 1],
      numbers = take("double", n),
      truths = take("double", n) != 0,
      texts = vapply(seq_len(n), text, ""),
      list = lapply(seq_len(n), function(i) receive(pipe))
    )
    names(value) <- receive(pipe)
    if (!is.null(shape <- receive(pipe))) dim(value) <- shape
    value
  }

  # Plain numbers, texts and lists. It runs apart from `send`, so that no error cuts a reply short.
  simplified <- function(value) {
    if (is.null(value)) return(NULL)
    if (inherits(value, "Matrix") || isS4(value)) value <- as.matrix(value)
    if (is.factor(value)) value <- as.character(value)
    if (is.list(value)) return(lapply(unclass(value), simplified))
    if (!typeof(value) %in% c("double", "integer", "logical", "character")) {
      stop("a plug-in must return numbers, text and lists of them, not ", class(value)[1])
    }
    unclass(value)
  }

  send <- function(value, pipe) {
    put <- function(part) writeBin(part, pipe, endian = "little")
    kind <- if (is.list(value)) "list" else if (is.character(value)) "texts" else "numbers"
    put(kinds[[if (is.null(value)) "null" else kind]])
    put(as.double(length(value)))
    if (is.null(value)) return()
    if (kind == "list") {
      for (item in value) send(item, pipe)
    } else if (kind == "texts") {
      bytes <- lapply(enc2utf8(as.vector(value)), charToRaw)
      put(replace(lengths(bytes), is.na(value), -1L))
      put(as.raw(unlist(bytes[!is.na(value)])))
    } else {
      put(as.double(value))
    }
    send(if (is.matrix(value)) colnames(value) else names(value), pipe)
    send(if (kind != "list") dim(value), pipe)
  }

  # Opened for each message, as a plug-in may call closeAllConnections().
  through <- function(path, mode, use) {
    pipe <- untraced_file(path, mode, raw = TRUE)
    on.exit(close(pipe))
    use(pipe)
  }

  # ---- The files that plug-ins open ----

  untraced_file <- file
  read <- written <- character()
  note <- function(path, mode) {
    if (!is.character(path) || length(path) != 1 || !nzchar(path)) return()
    path <- path.expand(path)
    if (!startsWith(path, "/")) path <- file.path(getwd(), path)
    if (any(startsWith(path, paste0(c(.libPaths(), R.home(), tempdir()), "/")))) return()
    if (grepl("^[wa]", mode[1])) written <<- union(written, path) else read <<- union(read, path)
  }
  for (opener in c("file", "gzfile", "bzfile", "xzfile")) {
    tracer <- bquote(.(note)(description, open))
    utils::capture.output(suppressMessages(trace(opener, tracer, print = FALSE, where = baseenv())))
  }

  # ---- Plug-ins, which take turns at the global environment ----

  plugins <- list()
  active <- 0
  sources <- list()

  parsed <- function(file, text) {
    lines <- strsplit(text, "\n", fixed = TRUE)[[1]]
    parse(text = lines, srcfile = srcfilecopy(file, lines), keep.source = TRUE, encoding = "UTF-8")
  }

  source_snapshot <- function(file, local = FALSE, ...) {
    where <- if (isTRUE(local)) parent.frame() else if (isFALSE(local)) globalenv() else local
    if (missing(file)) return(source(local = where, ...))
    if (!is.character(file) || !file %in% names(sources)) return(source(file, where, ...))
    invisible(list(value = eval(parsed(file, sources[[file]]), where), visible = FALSE))
  }
  attach(list(source = source_snapshot), name = "dmlsweep", warn.conflicts = FALSE)

  globals <- function() as.list(globalenv(), all.names = TRUE)
  set_globals <- function(values) {
    rm(list = names(globalenv()), envir = globalenv())
    list2env(values, globalenv())
  }
  from_profile <- globals()

  # What a call leaves may be a draw, which would tie later numbers to the shard size. New numbers
  # stay once a second call has made the same, and nothing stays in a file that seeds as it loads.
  put_away <- function() {
    if (active && !(plugin <- plugins[[active]])$is_random) {
      now <- globals()
      is_new <- function(name) {
        is.numeric(now[[name]]) && length(now[[name]]) > 1 && !identical(now[[name]], plugin$globals[[name]])
      }
      left <- now[Filter(is_new, setdiff(sort(names(now)), ".Random.seed"))]
      if (!length(left) || identical(left, plugin$left)) plugins[[active]]$globals <<- now
      plugins[[active]]$left <<- left
    }
    active <<- 0
  }

  seed <- function(words, generator) {
    suppressWarnings(set.seed(words[1], generator[1], generator[2], generator[3]))
    if (generator[1] == "Mersenne-Twister") {
      assign(".Random.seed", c(globalenv()$.Random.seed[1:2], as.integer(words)), globalenv())
    }
  }

  with_names <- function(data) {
    colnames(data$x) <- data$names
    data
  }

  versions <- function(packages, version) {
    found <- vapply(packages, version, "", USE.NAMES = FALSE)
    c(R = as.character(getRversion()), stats::setNames(found, sprintf("R:%s", packages)))
  }
  part_of_r <- c(
    "base", "compiler", "datasets", "grDevices", "graphics", "grid", "methods", "parallel",
    "splines", "stats", "stats4", "tcltk", "tools", "utils"
  )

  tasks <- list(
    parse = function(request) {
      Map(parsed, names(request$sources), request$sources)
      NULL
    },
    installed = function(request) {
      packages <- sub("^R:", "", setdiff(request$names, "R"))
      on_disk <- function(name) as.character(utils::packageDescription(name, fields = "Version"))
      versions(packages, on_disk)[request$names]
    },
    load = function(request) {
      put_away()
      set_globals(from_profile)
      sources <<- request$snapshot$sources
      # Draws at the top of a file are the same in every process, and differ between files.
      code <- utf8ToInt(request$snapshot$file)
      set.seed(sum(code * seq_along(code)), "default", "default", "default")
      seeded <- globalenv()$.Random.seed
      start <- getwd()
      source_snapshot(request$snapshot$file)
      plugins[[length(plugins) + 1]] <<- list(
        globals = globals(),
        sources = sources,
        is_random = !identical(seeded, globalenv()$.Random.seed),
        generator = RNGkind(),
        directory = if (getwd() != start) getwd()
      )
      NULL
    },
    call = function(request) {
      put_away()
      plugin <- plugins[[active <<- request$plugin]]
      set_globals(plugin$globals)
      sources <<- plugin$sources
      if (!is.null(plugin$directory)) setwd(plugin$directory)
      if (!is.function(own <- get(request$name, globalenv()))) {
        stop(request$name, " must be a function, not ", class(own)[1])
      }
      formal <- names(formals(own))
      arguments <- request$options
      if (!is.null(request$data)) {
        if ("level" %in% setdiff(formal, names(arguments))) arguments$level <- request$level
        # By its name, or R would match an option `d` to `data`.
        first <- if (length(formal) && formal[1] != "...") formal[1] else ""
        arguments <- c(stats::setNames(list(quote(.data)), first), arguments)
      }
      scope <- list(.data = if (!is.null(request$data)) with_names(request$data))
      seed(request$seed, plugin$generator)
      eval(as.call(c(as.name(request$name), arguments)), scope, globalenv())
    }
  )

  # ---- Errors and warnings ----

  place_of <- function(call) {
    reference <- attr(call, "srcref")
    file <- attr(reference, "srcfile")$filename
    if (isTRUE(file %in% names(sources))) sprintf("%s, line %d", file, reference[1]) else NA_character_
  }

  serve <- function(request) {
    warnings <- character()
    calls <- problem <- NULL
    value <- tryCatch(
      withCallingHandlers(
        {
          setwd(request$directory)
          simplified(tasks[[request$task]](request))
        },
        warning = function(condition) {
          # With options(warn = 2) it is to become an error.
          if (getOption("warn") >= 2) return()
          if (getOption("warn") >= 0) warnings <<- union(warnings, conditionMessage(condition))
          if (!is.null(findRestart("muffleWarning"))) invokeRestart("muffleWarning")
        },
        error = function(condition) calls <<- sys.calls()
      ),
      error = function(condition) {
        places <- vapply(calls, place_of, "")
        own <- utils::tail(which(!is.na(places)), 20)
        code <- vapply(calls[own], function(call) as.character(attr(call, "srcref"))[1], "")
        problem <<- list(
          message = conditionMessage(condition),
          classes = class(condition),
          place = utils::tail(places[own], 1),
          calls = sprintf("%s: %s", places[own], code)
        )
        NULL
      }
    )
    loaded <- versions(setdiff(loadedNamespaces(), part_of_r), getNamespaceVersion)
    list(
      value = value, problem = problem, warnings = warnings,
      read = read, written = written, versions = loaded
    )
  }

  function() repeat {
    read <<- written <<- character()
    reply <- serve(through(pipes[1], "rb", receive))
    flush(stdout())
    through(pipes[2], "wb", function(pipe) send(reply, pipe))
  }
})
# Outside `local`, whose whole text R would print with the calls that led to a crash.
serve_all()
