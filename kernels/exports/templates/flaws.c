#when weighed
static const real start_weights[OUTPUTS] = $weights;

#end
#when shaped
/* Some input acts through a lag. The history has it as it comes out. */
static void shape_inputs(instance *model)
{
    static const real poles[INPUTS] = $input_poles;
    real *now = model->history[model->newest], *before = model->history[(model->newest + HISTORY - 1) % HISTORY];
    EACH(i, INPUTS) now[i] += poles[i] * (before[i] - now[i]);
}

#end
#when behind
/* Some signal is logged late. So x is this many samples old, and each output's readings wait for their turn. */
#define BEHIND $behind
static const int waits[OUTPUTS] = {$waits};

static real waited(instance *model, int j, real reading)
{
    for (int age = BEHIND; age > 0; age--) model->waiting[age][j] = model->waiting[age - 1][j];
    model->waiting[0][j] = reading;
    return model->waiting[waits[j]][j];
}

/*
 * Adds to y how far each output moves from `predicted` until the time of its next reading. The readings that still wait
 * correct that as the filter will, unless they are wild.
 */
static void run_ahead(instance *model, const real *predicted, real *y)
{
    static const real carried[OUTPUTS] = $carried;
    real present[N], next[N], later[OUTPUTS], correction[OUTPUTS] = {0};
    EACH(i, STATES) present[i] = model->x[i];
    EACH(ahead, BEHIND + 1) {
        model->behind = (real)(BEHIND - ahead);
        if (ahead) {
            advance(model, next, 0);
            EACH(i, STATES) model->x[i] = next[i];
        }
        observe(model, model->x, later, 0);
        EACH(j, OUTPUTS) {
            const int left = waits[j] - ahead;
            if (left == 0 && isfinite(later[j])) y[j] += correction[j] + later[j] - predicted[j];
            if (left <= 0) continue;
            const real reading = model->waiting[left][j] + model->turns[INPUTS + j];
            const real miss = reading - later[j] - model->expected[j] - correction[j];
            const real rest = model->weight[j] * model->weight[j];
            if (miss * miss * rest <= $wild * measurement_noise[j]) correction[j] += (1 - rest * (1 - carried[j])) * miss;
        }
    }
    EACH(i, STATES) model->x[i] = present[i];
    model->behind = BEHIND;
}

#end
#when lagged
/* Of each sensor's own filter. */
static const real sensor_poles[OUTPUTS] = $sensor_poles;

#end
#when coloured
/* A slow disturbance is foretold from means of the past errors, each about twice as old as the one before. */
#define SPANS $spans

static void remember(real *means, real error)
{
    for (int b = SPANS - 1; b > 0; b--) means[b] += (means[b - 1] - means[b]) / (real)(1 << (b - 1));
    means[0] = error;
}

static void foretell(instance *model, real *y)
{
    static const real coefficients[OUTPUTS][OUTPUTS * SPANS] = $coefficients;
    EACH(j, OUTPUTS) {
        model->foretold[j] = 0;
        EACH(k, OUTPUTS) EACH(b, SPANS) model->foretold[j] += coefficients[j][k * SPANS + b] * model->errors[k][b];
        y[j] += model->expected[j] = model->foretold[j] / model->weight[j];
    }
}

#end
