use crate::{
    error::Error,
    pass::{self, Closure, Gradients, Inputs, Outcome},
    recipe::Recipe,
    report::Reason,
    seeding::Draws,
};

/// One batch's pass, to be run or for a replay to stand in for.
pub(crate) struct Work<'a, M, B, O> {
    pub closure: &'a Closure<M, B, O>,
    pub model: &'a mut M,
    pub inputs: Inputs<B>,
    pub recipe: &'a mut Recipe,
}

impl<M, B, O: crate::tensors::StepOutput> Work<'_, M, B, O> {
    pub fn seed(&mut self) {
        (self.recipe.seeder).seed(Draws::ForwardPass, self.recipe.batches);
    }

    /// What [`seed`](Self::seed) seeds the device with.
    #[cfg(feature = "cubecl")]
    pub fn seed_of_pass(&self) -> Option<u64> {
        (self.recipe.seeder).seed_of(Draws::ForwardPass, self.recipe.batches)
    }

    pub fn run(mut self, reason: Reason) -> Result<Outcome<O>, Error> {
        self.seed();
        let (output, loss) = pass::forward(self.closure, self.model, self.inputs)?;
        Ok(Outcome::eager(
            reason,
            output,
            Gradients::Backward(loss.backward()),
        ))
    }
}
