<mujoco model="toy_train">
  <default>
    <default class="toy_train_red"><geom rgba="0.8 0.13 0.11 1"/></default>
    <default class="toy_train_green"><geom rgba="0.16 0.56 0.22 1"/></default>
    <default class="toy_train_black"><geom rgba="0.1 0.1 0.11 1"/></default>
    <default class="toy_train_white"><geom rgba="0.93 0.92 0.88 1"/></default>
    <default class="toy_train_yellow"><geom rgba="0.95 0.78 0.12 1"/></default>
  </default>
  <worldbody>
    <body name="toy_train">
      <!-- Frame, boiler and smokebox -->
      <geom class="toy_train_red" type="box" pos="0 0 0.085" size="0.225 0.09 0.016"/>
      <geom class="toy_train_green" type="cylinder" fromto="-0.07 0 0.17 0.18 0 0.17" size="0.072"/>
      <geom class="toy_train_black" type="cylinder" fromto="0.17 0 0.17 0.21 0 0.17" size="0.077"/>
      <!-- Cab, windows and roof -->
      <geom class="toy_train_green" type="box" pos="-0.14 0 0.195" size="0.075 0.095 0.1"/>
      <geom class="toy_train_white" type="box" pos="-0.135 0 0.245" size="0.042 0.101 0.03"/>
      <geom class="toy_train_red" type="box" pos="-0.14 0 0.305" size="0.095 0.11 0.013"/>
      <!-- Funnel and dome -->
      <geom class="toy_train_black" type="cylinder" fromto="0.135 0 0.23 0.135 0 0.32" size="0.027"/>
      <geom class="toy_train_red" type="cylinder" fromto="0.135 0 0.31 0.135 0 0.345" size="0.042"/>
      <geom class="toy_train_yellow" type="cylinder" fromto="0.025 0 0.23 0.025 0 0.28" size="0.028"/>
      <!-- Wheels -->
      <geom class="toy_train_red" type="cylinder" fromto="-0.13 -0.118 0.075 -0.13 0.118 0.075" size="0.075"/>
      <geom class="toy_train_black" type="cylinder" fromto="0.03 -0.112 0.045 0.03 0.112 0.045" size="0.045"/>
      <geom class="toy_train_black" type="cylinder" fromto="0.14 -0.112 0.045 0.14 0.112 0.045" size="0.045"/>
      <!-- Coupling rod on the right, tank on the left -->
      <geom class="toy_train_white" type="box" pos="0 -0.126 0.055" size="0.15 0.01 0.011" euler="0 4 0"/>
      <geom class="toy_train_yellow" type="cylinder" fromto="-0.03 0.085 0.145 0.1 0.085 0.145" size="0.028"/>
      <geom class="toy_train_white" type="cylinder" fromto="-0.13 0.1 0.075 -0.13 0.126 0.075" size="0.026"/>
      <!-- Cowcatcher, headlamp and number plate -->
      <geom class="toy_train_red" type="box" pos="0.228 0 0.055" size="0.035 0.08 0.014" euler="0 45 0"/>
      <geom class="toy_train_yellow" type="cylinder" fromto="0.2 -0.028 0.19 0.226 -0.028 0.19" size="0.025"/>
      <geom class="toy_train_white" type="box" pos="0.075 -0.068 0.18" size="0.032 0.012 0.02"/>
      <!-- Rear door and tail lamp -->
      <geom class="toy_train_black" type="box" pos="-0.213 0.035 0.19" size="0.01 0.035 0.07"/>
      <geom class="toy_train_yellow" type="cylinder" fromto="-0.21 -0.055 0.24 -0.232 -0.055 0.24" size="0.022"/>
    </body>
  </worldbody>
</mujoco>
