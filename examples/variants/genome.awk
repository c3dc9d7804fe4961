# Prints two chromosomes of 30,000 random bases, the same under every awk.
BEGIN {
  state = 1
  for (chromosome = 1; chromosome <= 2; chromosome++) {
    print ">chr" chromosome
    for (base = 1; base <= 30000; base++) {
      state = state * 16807 % 2147483647
      printf "%s%s", substr("ACGT", int(state / 536870912) + 1, 1), base % 60 ? "" : "\n"
    }
  }
}
