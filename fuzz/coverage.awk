# Sums up the lines of the files that match `only`, from a fuzzer's lcov file. With that of the
# tests too, it lists the lines that neither reaches; without, each file's count.

FNR == 1 { run++ }

/^SF:/ {
  file = match($0, only) ? substr($0, RSTART) : ""
  if (file != "" && !(file in end)) {
    files[++file_count] = file
    # A file's unit tests come last, and do not count.
    while ((getline text <file) > 0 && text !~ /^#\[cfg\((all\()?test/) source[file, ++end[file]] = text
    close(file)
  }
}

/^DA:/ && file != "" {
  split(substr($0, 4), field, ",")
  is_code[file, field[1]] = 1
  if (field[2] > 0) reached[run, file, field[1]] = 1
}

function report(name, part, whole) {
  printf "%-64s %5d of %5d lines, %5.1f%%\n", name, part, whole, 100 * part / whole
}

END {
  for (i = 1; i <= file_count; i++) {
    file = files[i]
    lines_before = lines
    fuzzed_before = fuzzed
    for (line = 1; line <= end[file]; line++) {
      if (!((file, line) in is_code)) continue
      by_fuzzer = (1, file, line) in reached
      by_tests = (2, file, line) in reached
      lines++
      fuzzed += by_fuzzer
      tested += by_tests
      either += by_fuzzer || by_tests
      if (run == 2 && !by_fuzzer && !by_tests) print file ":" line ":" source[file, line]
    }
    if (run == 1 && lines > lines_before) report(file, fuzzed - fuzzed_before, lines - lines_before)
  }
  report("The fuzzer", fuzzed, lines)
  if (run == 2) {
    report("The tests", tested, lines)
    report("Either", either, lines)
  }
}
