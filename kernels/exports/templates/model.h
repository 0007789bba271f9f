/*
$about
 *
 * Call ${name}_init once, and then either ${name}_simulate or ${name}_filter every ${NAME}_SAMPLE_TIME seconds.
 * Nothing is allocated, and each ${name}_model is independent of all others. Link with the maths library.
 */
#ifndef ${NAME}_H
#define ${NAME}_H

#ifdef __cplusplus
extern "C" {
#endif

/* 1 for float, 0 for double. It must be the same wherever this header is used. */
#ifndef ${NAME}_FLOAT
#define ${NAME}_FLOAT $single
#endif

#if ${NAME}_FLOAT
typedef float ${name}_real;
#else
typedef double ${name}_real;
#endif

#define ${NAME}_VERSION $version
#define ${NAME}_STATUS $status
#define ${NAME}_TRUSTED $trusted
#define ${NAME}_SAMPLE_TIME $step

#define ${NAME}_INPUTS $inputs
#define ${NAME}_OUTPUTS $outputs
#define ${NAME}_STATES $states
#define ${NAME}_PARAMETERS $parameters
/* The samples of each input that are remembered. No delay can be longer. */
#define ${NAME}_HISTORY $history
/* C has no empty arrays. */
#define ${NAME}_ROOM(count) ((count) > 0 ? (count) : 1)

$places

typedef struct {
    /* These may be changed at any time. */
    ${name}_real theta[${NAME}_PARAMETERS];
    ${name}_real x[${NAME}_ROOM(${NAME}_STATES)];
    /* Of x. Only the filter keeps it up. */
    ${name}_real covariance[${NAME}_ROOM(${NAME}_STATES)][${NAME}_ROOM(${NAME}_STATES)];

    /* The rest is private. */
    ${name}_real history[${NAME}_HISTORY][${NAME}_ROOM(${NAME}_INPUTS)];
    ${name}_real value[${NAME}_INPUTS + ${NAME}_OUTPUTS], turns[${NAME}_INPUTS + ${NAME}_OUTPUTS];
    ${name}_real reading[${NAME}_OUTPUTS];
    unsigned char seen[${NAME}_INPUTS + ${NAME}_OUTPUTS], anchored[${NAME}_OUTPUTS], started;
    int newest, unseen;
#when behind
    ${name}_real waiting[$behind + 1][${NAME}_OUTPUTS], behind;
    int pending;
#end
#when lagged
    ${name}_real shown[${NAME}_OUTPUTS];
#end
#when coloured
    ${name}_real errors[${NAME}_OUTPUTS][$spans], foretold[${NAME}_OUTPUTS];
#end
#when weighed
    ${name}_real weight[${NAME}_OUTPUTS], expected[${NAME}_OUTPUTS];
#end
} ${name}_model;

/* The parameters as they were learned, and their names in UTF-8. */
extern const ${name}_real ${name}_theta[${NAME}_PARAMETERS];
extern const char *const ${name}_parameter_names[${NAME}_PARAMETERS];

/* The inputs and then the outputs: their names in UTF-8, and the ranges in which the model was learned. */
extern const char *const ${name}_signal_names[${NAME}_INPUTS + ${NAME}_OUTPUTS];
extern const ${name}_real ${name}_lowest[${NAME}_INPUTS + ${NAME}_OUTPUTS];
extern const ${name}_real ${name}_highest[${NAME}_INPUTS + ${NAME}_OUTPUTS];

/* Sets theta to what was learned, and x to its start. The inputs are taken to have stood at their first values. */
void ${name}_init(${name}_model *model);

/*
 * Goes on to the next sample, whose inputs are u, and writes the outputs there to y. An input that is NAN is held.
 * Returns 0, or 1 if the model had no finite value. Then y is NAN, and x starts again.
 */
int ${name}_simulate(${name}_model *model, const ${name}_real *u, ${name}_real *y);

/*
 * The same, and then a Kalman filter corrects x by the `measured` outputs, of which any may be NAN. So y is the
 * prediction that was made before they were seen. The first readings set the state.
 */
int ${name}_filter(${name}_model *model, const ${name}_real *u, const ${name}_real *measured, ${name}_real *y);

#ifdef __cplusplus
}
#endif

#endif
