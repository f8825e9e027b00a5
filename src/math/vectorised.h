/* vectorised.h: marks host loops that are worth a processor's widest vectors. */
#ifndef MT_MATH_VECTORISED_H
#define MT_MATH_VECTORISED_H

/* Compiles a function once per instruction set and picks at load time. ThreadSanitizer is not yet
 * running when the loader picks, so it gets the plain version. */
#if defined(__x86_64__) && __GNUC__ >= 12 && !defined(__SANITIZE_THREAD__)
#define MT_VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#elif defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define MT_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define MT_VECTORISED
#endif

#endif
