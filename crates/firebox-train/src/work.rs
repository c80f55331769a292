use crate::{
    error::Error,
    pass::{self, Closure, Gradients, Inputs},
    recipe::Recipe,
    seeding::Draws,
};

/// One batch's pass, to be run or for a replay to stand in for.
pub(crate) struct Work<'a, M, B, O> {
    pub closure: &'a Closure<M, B, O>,
    pub model: &'a mut M,
    pub inputs: Inputs<B>,
    pub recipe: &'a mut Recipe,
}

impl<M, B, O: crate::tensors::Output> Work<'_, M, B, O> {
    pub fn seed(&mut self) {
        (self.recipe.seeder).seed(Draws::ForwardPass, self.recipe.batches);
    }

    pub fn run(mut self) -> Result<(O, Gradients), Error> {
        self.seed();
        let (output, grads) = pass::run(self.closure, self.model, self.inputs)?;
        Ok((output, Gradients::Backward(grads)))
    }
}
