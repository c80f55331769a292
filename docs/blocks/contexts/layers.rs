use firebox::prelude::*;

struct ResNet {
    conv1: nn::conv::Conv2d,
    bn1: nn::BatchNorm,
    pool: nn::pool::MaxPool2d,
}

fn block(
    encoder: nn::transformer::TransformerEncoder,
    [hidden, head]: [nn::Linear; 2],
    tokens: Tensor<3>,
    padding: Tensor<2, Bool>,
    labels: Tensor<2, Int>,
    rotary: nn::RotaryEncoding,
    dropout: nn::Dropout,
    [query, key, value, images]: [Tensor<4>; 4],
    resnet: ResNet,
) -> anyhow::Result<()> {
    BLOCK
    Ok(())
}
