# The R side of R plug-ins. It reads a request from process.py, runs one of `tasks`, and replies,
# until its input closes. values.py describes the binary format. Only base R is needed.
#
# Its names live in a private environment, where a plug-in can neither mask nor remove them.
serve_all <- local(envir = new.env(parent = baseenv()), {
  pipes <- paste0("/dev/fd/", commandArgs(trailingOnly = TRUE))

  # ---- The binary format ----

  kinds <- c(null = 0L, numbers = 1L, strings = 2L, list = 3L, logicals = 4L)

  receive <- function(pipe) {
    take <- function(what, n = 1) readBin(pipe, what, n, endian = "little")
    kind <- take("integer")
    if (!length(kind)) quit(save = "no")
    n <- take("double")
    if (kind == kinds[["null"]]) return(NULL)
    take_string <- function(i) `Encoding<-`(rawToChar(take("raw", take("integer"))), "UTF-8")
    value <- switch(names(kinds)[kind + 1],
      numbers = take("double", n),
      logicals = take("double", n) != 0,
      strings = vapply(seq_len(n), take_string, ""),
      list = lapply(seq_len(n), function(i) receive(pipe))
    )
    names(value) <- receive(pipe)
    shape <- receive(pipe)
    if (!is.null(shape)) dim(value) <- shape
    value
  }

  # Reduces a value to numbers, strings and lists. It runs before `send`, so that an error cannot
  # cut a reply short.
  simplify <- function(value) {
    if (is.null(value)) return(NULL)
    if (inherits(value, "Matrix") || isS4(value)) value <- as.matrix(value)
    if (is.factor(value)) value <- as.character(value)
    if (is.list(value)) return(lapply(unclass(value), simplify))
    if (!typeof(value) %in% c("double", "integer", "logical", "character")) {
      stop("a plug-in must return numbers, text and lists of them, not ", class(value)[1])
    }
    unclass(value)
  }

  send <- function(value, pipe) {
    put <- function(part) writeBin(part, pipe, endian = "little")
    kind <- if (is.null(value)) {
      "null"
    } else if (is.list(value)) {
      "list"
    } else if (is.character(value)) {
      "strings"
    } else {
      "numbers"
    }
    put(kinds[[kind]])
    put(as.double(length(value)))
    if (is.null(value)) return()
    if (kind == "list") {
      for (item in value) send(item, pipe)
    } else if (kind == "strings") {
      bytes <- lapply(enc2utf8(as.vector(value)), charToRaw)
      put(replace(lengths(bytes), is.na(value), -1L))
      put(as.raw(unlist(bytes[!is.na(value)])))
    } else {
      put(as.double(value))
    }
    send(if (is.matrix(value)) colnames(value) else names(value), pipe)
    send(if (kind != "list") dim(value), pipe)
  }

  # A pipe is opened anew for each message, as a plug-in may call closeAllConnections().
  with_pipe <- function(path, mode, use) {
    pipe <- untraced_file(path, mode, raw = TRUE)
    on.exit(close(pipe))
    use(pipe)
  }

  # ---- The files that plug-ins open ----

  untraced_file <- file
  read <- character()
  written <- character()
  record_file <- function(path, mode) {
    if (!is.character(path) || length(path) != 1 || !nzchar(path)) return()
    path <- path.expand(path)
    if (!startsWith(path, "/")) path <- file.path(getwd(), path)
    if (any(startsWith(path, paste0(c(.libPaths(), R.home(), tempdir()), "/")))) return()
    if (grepl("^[wa]", mode[1])) written <<- union(written, path) else read <<- union(read, path)
  }
  for (opener in c("file", "gzfile", "bzfile", "xzfile")) {
    tracer <- bquote(.(record_file)(description, open))
    utils::capture.output(suppressMessages(trace(opener, tracer, print = FALSE, where = baseenv())))
  }

  # ---- Plug-ins, which take turns at the global environment ----

  # The state of each loaded plug-in.
  plugins <- list()
  # The number of the one whose variables are in the global environment, or 0.
  active <- 0
  # The texts in its snapshot, by file.
  sources <- list()

  parse_text <- function(file, text) {
    lines <- strsplit(text, "\n", fixed = TRUE)[[1]]
    parse(text = lines, srcfile = srcfilecopy(file, lines), keep.source = TRUE, encoding = "UTF-8")
  }

  # Masks `source`, to run a file's text from the snapshot in place of what is on disk.
  source_snapshot <- function(file, local = FALSE, ...) {
    where <- if (isTRUE(local)) parent.frame() else if (isFALSE(local)) globalenv() else local
    if (missing(file)) return(source(local = where, ...))
    if (!is.character(file) || !file %in% names(sources)) return(source(file, where, ...))
    invisible(list(value = eval(parse_text(file, sources[[file]]), where), visible = FALSE))
  }
  attach(list(source = source_snapshot), name = "dmlsweep", warn.conflicts = FALSE)

  globals <- function() as.list(globalenv(), all.names = TRUE)
  set_globals <- function(values) {
    rm(list = names(globalenv()), envir = globalenv())
    list2env(values, globalenv())
  }
  initial_globals <- globals()

  # Keeps the global variables that the last call left, for that plug-in's next call, unless they
  # may hold a random draw, which would make later numbers depend on the size of the shard. A new
  # numeric vector is kept only once a second call has made an identical one. Nothing is kept for a
  # plug-in that seeds or draws as it loads.
  save_globals <- function() {
    if (active > 0 && !plugins[[active]]$is_random) {
      plugin <- plugins[[active]]
      now <- globals()
      is_new <- function(name) {
        value <- now[[name]]
        is.numeric(value) && length(value) > 1 && !identical(value, plugin$globals[[name]])
      }
      new_vectors <- now[Filter(is_new, setdiff(sort(names(now)), ".Random.seed"))]
      if (!length(new_vectors) || identical(new_vectors, plugin$new_vectors)) {
        plugins[[active]]$globals <<- now
      }
      plugins[[active]]$new_vectors <<- new_vectors
    }
    active <<- 0
  }

  # Sets the whole state of the default generator. Another kind is seeded with the first integer.
  seed_generator <- function(state, generator) {
    suppressWarnings(set.seed(state[1], generator[1], generator[2], generator[3]))
    if (generator[1] == "Mersenne-Twister") {
      assign(".Random.seed", c(globalenv()$.Random.seed[1:2], as.integer(state)), globalenv())
    }
  }

  with_column_names <- function(data) {
    colnames(data$x) <- data$names
    data
  }

  versions <- function(packages, version) {
    numbers <- vapply(packages, version, "", USE.NAMES = FALSE)
    c(R = as.character(getRversion()), stats::setNames(numbers, sprintf("R:%s", packages)))
  }
  base_packages <- c(
    "base", "compiler", "datasets", "grDevices", "graphics", "grid", "methods", "parallel",
    "splines", "stats", "stats4", "tcltk", "tools", "utils"
  )

  # ---- What process.py can ask for ----

  tasks <- list(
    parse = function(request) {
      Map(parse_text, names(request$sources), request$sources)
      NULL
    },
    installed = function(request) {
      packages <- sub("^R:", "", setdiff(request$names, "R"))
      on_disk <- function(name) as.character(utils::packageDescription(name, fields = "Version"))
      versions(packages, on_disk)[request$names]
    },
    load = function(request) {
      save_globals()
      set_globals(initial_globals)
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
      save_globals()
      active <<- request$plugin
      plugin <- plugins[[active]]
      set_globals(plugin$globals)
      sources <<- plugin$sources
      if (!is.null(plugin$directory)) setwd(plugin$directory)
      fun <- get(request$name, globalenv())
      if (!is.function(fun)) stop(request$name, " must be a function, not ", class(fun)[1])
      parameters <- names(formals(fun))
      arguments <- request$options
      if (!is.null(request$data)) {
        if ("level" %in% setdiff(parameters, names(arguments))) arguments$level <- request$level
        # The data are passed by name, or R would partially match an option `d` to `data`.
        first <- if (length(parameters) && parameters[1] != "...") parameters[1] else ""
        arguments <- c(stats::setNames(list(quote(.data)), first), arguments)
      }
      scope <- list(.data = if (!is.null(request$data)) with_column_names(request$data))
      seed_generator(request$seed, plugin$generator)
      eval(as.call(c(as.name(request$name), arguments)), scope, globalenv())
    }
  )

  # ---- Errors and warnings ----

  # The file and line of a call, or NA if it is not in a plug-in.
  location_of <- function(call) {
    reference <- attr(call, "srcref")
    file <- attr(reference, "srcfile")$filename
    if (!isTRUE(file %in% names(sources))) return(NA_character_)
    sprintf("%s, line %d", file, reference[1])
  }

  serve <- function(request) {
    warnings <- character()
    calls <- NULL
    problem <- NULL
    value <- tryCatch(
      withCallingHandlers(
        {
          setwd(request$directory)
          simplify(tasks[[request$task]](request))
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
        locations <- vapply(calls, location_of, "")
        shown <- utils::tail(which(!is.na(locations)), 20)
        code <- vapply(calls[shown], function(call) as.character(attr(call, "srcref"))[1], "")
        problem <<- list(
          message = conditionMessage(condition),
          classes = class(condition),
          location = utils::tail(locations[shown], 1),
          calls = sprintf("%s: %s", locations[shown], code)
        )
        NULL
      }
    )
    loaded <- versions(setdiff(loadedNamespaces(), base_packages), getNamespaceVersion)
    list(
      value = value, error = problem, warnings = warnings,
      read = read, written = written, versions = loaded
    )
  }

  function() repeat {
    read <<- character()
    written <<- character()
    reply <- serve(with_pipe(pipes[1], "rb", receive))
    flush(stdout())
    with_pipe(pipes[2], "wb", function(pipe) send(reply, pipe))
  }
})
# This call is outside `local`, whose whole text R would print with the calls that led to a crash.
serve_all()
