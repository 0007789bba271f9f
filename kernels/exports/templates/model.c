/* Written by thetahat. The header says what this model is, and how to use it. */
#include "$header"

#include <math.h>

typedef ${name}_real real;
typedef ${name}_model instance;

#define R(number) ((real)(number))
#if ${NAME}_FLOAT
#define MATH(function) function##f
#define ROUNDING R(1e-6)
#else
#define MATH(function) function
#define ROUNDING R(1e-9)
#endif

#define INPUTS ${NAME}_INPUTS
#define OUTPUTS ${NAME}_OUTPUTS
#define STATES ${NAME}_STATES
#define HISTORY ${NAME}_HISTORY
#define N ${NAME}_ROOM(STATES)
#define EACH(index, count) for (int index = 0; index < (count); index++)

const real ${name}_theta[${NAME}_PARAMETERS] = $theta;
const char *const ${name}_parameter_names[${NAME}_PARAMETERS] = $parameter_names;
const char *const ${name}_signal_names[INPUTS + OUTPUTS] = $signal_names;
const real ${name}_lowest[INPUTS + OUTPUTS] = $lowest;
const real ${name}_highest[INPUTS + OUTPUTS] = $highest;

/* Of a signal that wraps around, and 0 for any other. */
static const real periods[INPUTS + OUTPUTS] = $periods;
static const real start_values[INPUTS + OUTPUTS] = $start_values;
static const real start_state[N] = $start_state;
static const real start_covariance[N][N] = $start_covariance;
/* What each output's first reading adds to the covariance, so that the state follows it. */
static const real first_doubt[OUTPUTS][N][N] = $first_doubt;
static const real process_noise[N][N] = $process_noise;
/* The long-run variance of a disturbance, which its own noise keeps up. */
static const real stationary[N] = $stationary;
static const real measurement_noise[OUTPUTS] = $measurement_noise;
$tables
$helpers
/* The model's $dynamics_are, with the derivatives by x unless `slopes` is null. */
static void dynamics(const instance *model, const real *x, real *result, real (*slopes)[N])
{
    const real *theta = model->theta;
    (void)theta, (void)x, (void)result;
$dynamics
}

/* The same for its outputs. */
static void observe(const instance *model, const real *x, real *result, real (*slopes)[N])
{
    const real *theta = model->theta;
    (void)theta, (void)x;
$observe
}

$advance
$flaws
static void doubt_state(instance *model)
{
    EACH(i, N) EACH(j, N) model->covariance[i][j] = start_covariance[i][j];
    EACH(j, OUTPUTS) model->anchored[j] = 0;
}

static void restart(instance *model)
{
    EACH(i, N) model->x[i] = start_state[i];
    doubt_state(model);
    model->unseen = $unseen;
    model->started = 0;
#when behind
    EACH(row, BEHIND + 1) EACH(j, OUTPUTS) model->waiting[row][j] = R(NAN);
    model->behind = BEHIND;
    model->pending = 0;
#end
#when coloured
    EACH(j, OUTPUTS) EACH(b, SPANS) model->errors[j][b] = 0;
#end
#when weighed
    EACH(j, OUTPUTS) {
        model->expected[j] = 0;
        model->weight[j] = start_weights[j];
    }
#end
}

void ${name}_init(instance *model)
{
    EACH(i, ${NAME}_PARAMETERS) model->theta[i] = ${name}_theta[i];
    EACH(i, INPUTS + OUTPUTS) {
        model->value[i] = start_values[i];
        model->turns[i] = 0;
        model->seen[i] = 0;
    }
    model->newest = 0;
    restart(model);
}

/* Takes in signal i without its jumps of a whole period. Returns whether it is a value at all. */
static int take(instance *model, int i, real value)
{
    if (!(MATH(fabs)(value) < R(1e30))) return 0;
    if (periods[i] > 0 && model->seen[i]) {
        model->turns[i] = periods[i] * MATH(floor)((model->value[i] - value) / periods[i] + R(0.5));
    }
    model->value[i] = value + model->turns[i];
    model->seen[i] = 1;
    return 1;
}

/* P = A P A' + Q */
static void propagate(real (*P)[N], real (*A)[N])
{
    real product[N][N];
    EACH(i, STATES) EACH(j, STATES) {
        product[i][j] = 0;
        EACH(k, STATES) product[i][j] += A[i][k] * P[k][j];
    }
    EACH(i, STATES) EACH(j, i + 1) {
        real entry = process_noise[i][j] + (i == j ? stationary[i] * (1 - A[i][i] * A[i][i]) : 0);
        EACH(k, STATES) entry += product[i][k] * A[j][k];
        P[i][j] = P[j][i] = entry;
    }
}

/* Puts P c' in `cross`, and returns c P c'. */
static real project(real (*P)[N], const real *c, real *cross)
{
    real variance = 0;
    EACH(i, STATES) {
        cross[i] = 0;
        EACH(k, STATES) cross[i] += P[i][k] * c[k];
        variance += c[i] * cross[i];
    }
    return variance > 0 ? variance : 0;
}

/* Adds the correction by output j to `shift`. P is updated in Joseph's form, which holds up in float. */
static void correct(instance *model, int j, real *predicted, real (*C)[N], real error, real *shift)
{
    const real *c = C[j];
    real (*P)[N] = model->covariance;
    real cross[N], gain[N], own, variance;
    (void)predicted;
    if (!model->anchored[j]) EACH(i, STATES) EACH(k, STATES) P[i][k] += first_doubt[j][i][k];
    own = project(P, c, cross);
#when continuous
    /* In a stiff plant that may not have been enough. */
    const real shortfall = model->anchored[j] ? 0 : 100 * measurement_noise[j] / own;
    if (shortfall > 1 && shortfall < R(1e20)) {
        EACH(i, STATES) EACH(k, STATES) P[i][k] += 100 * shortfall * first_doubt[j][i][k];
        own = project(P, c, cross);
    }
#end
#when curved
    if (!model->anchored[j]) {
        /* A sensor's lag is forgotten with the state. */
        error += predicted[j];
        observe(model, model->x, predicted, C);
        error -= predicted[j];
        own = project(P, c, cross);
    }
    real reach = 1;
    /* Newton's steps to a state that gives the first reading. None may land where the curve has gone flat. */
    EACH(iteration, model->anchored[j] ? 0 : 12) {
        const real before = predicted[j], seen = own;
        if (!(own > measurement_noise[j] && error * error > measurement_noise[j])) break;
        EACH(i, STATES) model->x[i] += gain[i] = reach * error / own * cross[i];
        observe(model, model->x, predicted, C);
        if (10 * project(P, c, cross) < seen) {
            EACH(i, STATES) model->x[i] -= gain[i];
            observe(model, model->x, predicted, C);
            reach /= 2;
        }
        error -= predicted[j] - before;
        own = project(P, c, cross);
    }
    if (reach < 1) error = 0;
#end
    variance = own + measurement_noise[j];
    if (!(variance > 0)) return;
    if (!model->anchored[j] && 2 * own > variance) error *= variance / own;
    model->anchored[j] = 1;
    EACH(i, STATES) {
        gain[i] = cross[i] / variance;
        shift[i] += gain[i] * error;
        EACH(k, STATES) P[i][k] -= gain[i] * cross[k];
    }
    project(P, c, cross);
    EACH(i, STATES) EACH(k, i + 1) {
        P[i][k] = P[k][i] = P[i][k] + (gain[i] * measurement_noise[j] - cross[i]) * gain[k];
    }
}

/* Brings x to this sample, and gives the outputs there. A and C are filled unless they are null. */
static int predict(instance *model, const real *u, const real *measured, real *y, real (*A)[N], real (*C)[N])
{
    real next[N], size = 0;
    EACH(i, INPUTS) take(model, i, u[i]);
    EACH(j, OUTPUTS) {
        real reading = measured ? measured[j] : R(NAN);
#when behind
        reading = waited(model, j, reading);
#end
        model->reading[j] = take(model, INPUTS + j, reading) ? model->value[INPUTS + j] : R(NAN);
    }
    EACH(row, model->started ? 1 : HISTORY) {
        model->newest = (model->newest + 1) % HISTORY;
        EACH(i, INPUTS) model->history[model->newest][i] = model->value[i];
    }
#when shaped
    shape_inputs(model);
#end
    if (model->started && model->unseen > 0) {
        /* A delayed input is still one from before the start, so the readings tell nothing lasting of the state. */
        model->unseen--;
        doubt_state(model);
    }
    if (model->started && STATES > 0) {
        advance(model, next, A);
        EACH(i, STATES) model->x[i] = next[i];
        if (A) propagate(model->covariance, A);
    }
    observe(model, model->x, y, C);
    EACH(i, STATES) size += MATH(fabs)(model->x[i]);
    EACH(j, OUTPUTS) size += MATH(fabs)(y[j]);
    return size < R(INFINITY);
}

static int step(instance *model, const real *u, const real *measured, real *y, real (*A)[N], real (*C)[N])
{
    real predicted[OUTPUTS], shift[N] = {0};
    if (!predict(model, u, measured, predicted, A, C)) {
        EACH(j, OUTPUTS) y[j] = R(NAN);
        restart(model);
        return 1;
    }
    EACH(j, OUTPUTS) y[j] = -model->turns[INPUTS + j];
#when behind
    run_ahead(model, predicted, y);
#end
#when lagged
    EACH(j, model->started ? OUTPUTS : 0) predicted[j] += sensor_poles[j] * (model->shown[j] - predicted[j]);
#end
#when coloured
    foretell(model, y);
#end
    EACH(j, OUTPUTS) y[j] += predicted[j];
    EACH(j, OUTPUTS) {
        real error = model->reading[j] - predicted[j];
        if (!C || isnan(error)) continue;
        EACH(i, STATES) error -= C[j][i] * shift[i];
#when weighed
        real cross[N];
        const real variance = measurement_noise[j] + project(model->covariance, C[j], cross);
        const real weight = MATH(sqrt)(measurement_noise[j] / variance);
        const int is_first = STATES > 0 && !model->anchored[j];
        if (!is_first) model->weight[j] = weight;
#end
#when coloured
        model->weight[j] = weight;
        /* The first reading sets the state, which so takes up the disturbance. */
        if (is_first) EACH(b, SPANS) model->errors[j][b] = 0;
        else remember(model->errors[j], weight * error);
#end
        correct(model, j, predicted, C, error, shift);
    }
#when lagged
    EACH(j, OUTPUTS) {
        model->shown[j] = predicted[j];
        EACH(i, C ? STATES : 0) model->shown[j] += C[j][i] * shift[i];
    }
#end
#when coloured
    EACH(j, OUTPUTS) if (isnan(model->reading[j])) remember(model->errors[j], model->foretold[j]);
#end
    EACH(i, STATES) model->x[i] += shift[i];
    model->started = 1;
    return 0;
}

int ${name}_filter(instance *model, const real *u, const real *measured, real *y)
{
    real A[N][N], C[OUTPUTS][N];
#when behind
    model->pending = measured ? BEHIND : model->pending - 1;
#end
    return step(model, u, measured, y, A, C);
}

int ${name}_simulate(instance *model, const real *u, real *y)
{
#when behind
    if (model->pending > 0) return ${name}_filter(model, u, 0, y);
#end
    return step(model, u, 0, y, 0, 0);
}
